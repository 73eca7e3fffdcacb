//! The three stores, each used in the fastest way that keeps a push durable when it returns.

use std::path::Path;
use std::sync::Mutex;

use keelmq::store::{List, Map, Raw, Store};
use redb::{ReadableDatabase, ReadableTable, ReadableTableMetadata, TableDefinition};

use crate::Result;

pub type Pairs<'a> = &'a mut dyn Iterator<Item = (Vec<u8>, Vec<u8>)>;

pub trait Subject: Sync {
    #[expect(clippy::ptr_arg, reason = "that is what the raw codec takes")]
    fn push(&self, value: &Vec<u8>) -> Result;
    fn pushed(&self) -> Result<u64>;
    fn load(&self, pairs: Pairs) -> Result;
    fn get(&self, key: Vec<u8>) -> Result<Option<Vec<u8>>>;
}

pub type Open = fn(&Path) -> Result<Box<dyn Subject>>;

pub const ALL: [(&str, Open); 3] = [("keelmq", keelmq), ("SQLite", sqlite), ("redb", redb)];

struct Keelmq(List<Vec<u8>>, Map<Vec<u8>, Vec<u8>>);

fn keelmq(directory: &Path) -> Result<Box<dyn Subject>> {
    let store = Store::open(directory)?;
    Ok(Box::new(Keelmq(store.list_with("list", Raw)?, store.map_with("map", Raw, Raw)?)))
}

impl Subject for Keelmq {
    fn push(&self, value: &Vec<u8>) -> Result {
        Ok(self.0.push_back(value).map(drop)?)
    }

    fn pushed(&self) -> Result<u64> {
        Ok(self.0.len()? as u64)
    }

    fn load(&self, pairs: Pairs) -> Result {
        Ok(self.1.extend(pairs)?)
    }

    fn get(&self, key: Vec<u8>) -> Result<Option<Vec<u8>>> {
        Ok(self.1.get(&key)?)
    }
}

/// One connection behind a mutex. With one each, writers would sleep in the busy handler.
struct Sqlite(Mutex<rusqlite::Connection>);

fn sqlite(directory: &Path) -> Result<Box<dyn Subject>> {
    let connection = rusqlite::Connection::open(directory.join("data"))?;
    connection.execute_batch(
        "PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL;
         CREATE TABLE list (id INTEGER PRIMARY KEY, value BLOB);
         CREATE TABLE map (key BLOB PRIMARY KEY, value BLOB) WITHOUT ROWID;",
    )?;
    Ok(Box::new(Sqlite(connection.into())))
}

impl Sqlite {
    fn with<T>(
        &self,
        work: impl FnOnce(&mut rusqlite::Connection) -> rusqlite::Result<T>,
    ) -> Result<T> {
        Ok(work(&mut self.0.lock().expect("nothing panics"))?)
    }
}

impl Subject for Sqlite {
    fn push(&self, value: &Vec<u8>) -> Result {
        self.with(|it| {
            it.prepare_cached("INSERT INTO list (value) VALUES (?)")?.execute([value]).map(drop)
        })
    }

    fn pushed(&self) -> Result<u64> {
        Ok(self
            .with(|it| it.query_row("SELECT count(*) FROM list", [], |row| row.get::<_, i64>(0)))?
            as u64)
    }

    fn load(&self, pairs: Pairs) -> Result {
        self.with(|it| {
            let txn = it.transaction()?;
            for pair in pairs {
                txn.prepare_cached("INSERT INTO map VALUES (?, ?)")?.execute(pair)?;
            }
            txn.commit()
        })
    }

    fn get(&self, key: Vec<u8>) -> Result<Option<Vec<u8>>> {
        self.with(|it| {
            let mut select = it.prepare_cached("SELECT value FROM map WHERE key = ?")?;
            select.query_map([key], |row| row.get(0))?.next().transpose()
        })
    }
}

const LIST: TableDefinition<u64, &[u8]> = TableDefinition::new("list");
const MAP: TableDefinition<&[u8], &[u8]> = TableDefinition::new("map");

fn redb(directory: &Path) -> Result<Box<dyn Subject>> {
    Ok(Box::new(redb::Database::create(directory.join("data"))?))
}

impl Subject for redb::Database {
    fn push(&self, value: &Vec<u8>) -> Result {
        let txn = self.begin_write()?;
        let mut list = txn.open_table(LIST)?;
        let id = list.last()?.map_or(0, |(id, _)| id.value() + 1);
        list.insert(id, &value[..])?;
        drop(list);
        Ok(txn.commit()?)
    }

    fn pushed(&self) -> Result<u64> {
        Ok(self.begin_read()?.open_table(LIST)?.len()?)
    }

    fn load(&self, pairs: Pairs) -> Result {
        let txn = self.begin_write()?;
        let mut map = txn.open_table(MAP)?;
        for (key, value) in pairs {
            map.insert(&key[..], &value[..])?;
        }
        drop(map);
        Ok(txn.commit()?)
    }

    fn get(&self, key: Vec<u8>) -> Result<Option<Vec<u8>>> {
        Ok(self.begin_read()?.open_table(MAP)?.get(&key[..])?.map(|it| it.value().to_vec()))
    }
}
