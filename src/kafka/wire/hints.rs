//! The tagged fields by which a refused Produce or Fetch names the leader (KIP-951).

use super::writer::Writer;

#[derive(Clone, Copy, Debug)]
pub struct LeaderHint {
    pub id: i32,
    pub epoch: i32,
}

#[derive(Debug)]
pub struct NodeEndpoint {
    pub id: i32,
    pub host: String,
    pub port: i32,
    pub rack: Option<String>,
}

/// Ends a partition.
#[inline]
pub(super) fn write_leader(writer: &mut Writer, tag: u32, hint: Option<LeaderHint>) {
    let Some(LeaderHint { id, epoch }) = hint else { return writer.no_tags() };
    writer.one_tag(tag, |writer| {
        writer.i32(id);
        writer.i32(epoch);
        writer.no_tags();
    });
}

/// Ends a response.
#[inline]
pub(super) fn write_endpoints(writer: &mut Writer, endpoints: &[NodeEndpoint]) {
    if endpoints.is_empty() {
        return writer.no_tags();
    }
    writer.one_tag(0, |writer| write_endpoint_list(writer, endpoints));
}

pub(super) fn write_endpoint_list(writer: &mut Writer, endpoints: &[NodeEndpoint]) {
    writer.count(endpoints.len());
    for NodeEndpoint { id, host, port, rack } in endpoints {
        writer.i32(*id);
        writer.string(host);
        writer.i32(*port);
        writer.nullable_string(rack.as_deref());
        writer.no_tags();
    }
}
