//! Draining, removing and balancing a cluster's nodes.

use super::{ClientError, Cluster};
use crate::kafka::wire::nodes::Request;
use crate::meta::{Overview, Planned};

impl Cluster {
    /// `None` if the broker is not a keelmq. Every operation may be repeated, and any node takes it.
    pub fn nodes(&mut self, request: &Request) -> Result<Option<(Overview, Planned)>, ClientError> {
        self.with_retries(|cluster| {
            let node = cluster.controller()?;
            let Some((code, answer)) = cluster.on(node, |it| it.nodes(request))? else {
                return Ok(None);
            };
            let message = answer.as_ref().err().map(|it| it.clone().into());
            ClientError::check(code, message.as_ref(), || "the cluster".into())
                .map(|()| answer.ok())
        })
    }
}
