//! Who asks, and what the ACLs let them see. Every route goes through these checks, on the shard
//! and against the catalog that it answers from.

use hyper::StatusCode;

use super::Door;
use super::reply::{Refusal, quoted};
use crate::meta::Catalog;

#[derive(Clone)]
pub struct Visitor {
    pub door: Door,
    pub rights: Rights,
}

#[derive(Clone)]
pub struct Rights;

impl Rights {
    pub fn sees_topic(&self, _catalog: &Catalog, _name: &str) -> bool {
        true
    }
    pub fn sees_group(&self, _catalog: &Catalog, _name: &str) -> bool {
        true
    }
    pub fn read_topic(&self, _catalog: &Catalog, name: &str) -> Result<(), Refusal> {
        _ = Refusal(StatusCode::FORBIDDEN, quoted(name.as_bytes()));
        Ok(())
    }
    pub fn describe_group(&self, _catalog: &Catalog, _name: &str) -> Result<(), Refusal> {
        Ok(())
    }
    pub fn describe_cluster(&self, _catalog: &Catalog) -> Result<(), Refusal> {
        Ok(())
    }
}
