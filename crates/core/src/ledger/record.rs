//! The kinds of stored row, each with its key.

use std::fmt;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::action::{Action, Approvals, Content, Mark, Resource};
use crate::activation::{Activation, Presence};
use crate::caps::{Counter, SharedCounter};
use crate::handoff::Handoff;
use crate::identity::{ApiKey, Member, Tenant};
use crate::metering::{Balance, Usage};
use crate::notice::{Notice, Posted};
use crate::run::{Run, RunContent, RunLabel, RunName, Thread};
use crate::session::Session;
use crate::{ActionId, Digest, KeyId, PolicyVersion, RunId, SessionId, TenantId, ThreadId, UsageId, UserId};

pub trait Record: Clone + Serialize + DeserializeOwned {
    type Id: Clone;
    /// What a "not found" answer calls it.
    const NOUN: &'static str;

    fn key(id: Self::Id) -> Key;
    fn in_row(row: &Row) -> Option<&Self>;
    fn in_row_mut(row: &mut Row) -> Option<&mut Self>;
    fn into_row(self) -> Row;
}

macro_rules! records {
    ($($record:ident by $id:ty, $noun:literal;)+) => {
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Key {
            $($record($id),)+
        }

        #[derive(Clone, Debug, Serialize)]
        #[serde(untagged)]
        pub enum Row {
            $($record(Box<$record>),)+
        }

        impl Key {
            /// Reads the stored form of the row that this key names.
            pub fn decode(&self, json: &str) -> serde_json::Result<Row> {
                match self {
                    $(Self::$record(_) => serde_json::from_str(json).map(Row::$record),)+
                }
            }
        }

        impl fmt::Display for Key {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                match self {
                    $(Self::$record(id) => id.fmt(f),)+
                }
            }
        }

        $(impl Record for $record {
            type Id = $id;
            const NOUN: &'static str = $noun;

            fn key(id: $id) -> Key {
                Key::$record(id)
            }

            fn in_row(row: &Row) -> Option<&Self> {
                if let Row::$record(record) = row { Some(record) } else { None }
            }

            fn in_row_mut(row: &mut Row) -> Option<&mut Self> {
                if let Row::$record(record) = row { Some(record) } else { None }
            }

            fn into_row(self) -> Row {
                Row::$record(Box::new(self))
            }
        })+
    };
}

records! {
    Tenant by TenantId, "tenant";
    Member by UserId, "member";
    ApiKey by KeyId, "key";
    Thread by ThreadId, "thread";
    Run by RunId, "run";
    RunContent by RunId, "run";
    RunName by Digest, "run";
    Action by ActionId, "action";
    Content by ActionId, "action";
    Approvals by ActionId, "approval";
    Mark by Digest, "mark";
    Posted by Digest, "message";
    Resource by Digest, "resource";
    Counter by String, "counter";
    SharedCounter by String, "counter";
    Balance by String, "budget";
    Activation by &'static str, "policy";
    Presence by PolicyVersion, "policy";
    Usage by UsageId, "reservation";
    Notice by u64, "notice";
    Session by SessionId, "session";
    RunLabel by String, "run";
    Handoff by RunId, "hand-off";
}

impl Key {
    pub fn is_shared(&self) -> bool {
        matches!(self, Self::SharedCounter(_) | Self::Activation(_) | Self::Presence(_))
    }
}
