use checkrein_store::Page;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::Error;

const DEFAULT_LIMIT: usize = 50;
const MOST_PER_PAGE: usize = 200;

#[derive(Clone, Debug, Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct Paging {
    /// The `next` of the page before.
    pub cursor: Option<String>,
    #[param(minimum = 1, maximum = 200, default = 50)]
    pub limit: Option<usize>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct List<T> {
    pub items: Vec<T>,
    /// Pass it as `cursor` for the next page. Null on the last one.
    pub next: Option<String>,
}

impl Paging {
    /// Asks for one row more than the caller did, which tells whether there is a next page.
    pub(crate) fn page<Id: std::str::FromStr>(&self) -> Result<Page, Error> {
        let limit = self.limit.unwrap_or(DEFAULT_LIMIT);
        if !(1..=MOST_PER_PAGE).contains(&limit) {
            return Err(Error::Invalid(format!("`limit` is from 1 to {MOST_PER_PAGE}")));
        }
        if self.cursor.as_ref().is_some_and(|cursor| cursor.parse::<Id>().is_err()) {
            return Err(Error::Invalid("`cursor` is not the `next` of an earlier page".into()));
        }
        Ok(Page { after: self.cursor.clone(), limit: limit + 1 })
    }
}

impl<T> List<T> {
    pub(crate) fn of<Id: ToString>(mut items: Vec<T>, page: &Page, id: impl Fn(&T) -> Id) -> Self {
        let has_more = items.len() == page.limit;
        items.truncate(page.limit - 1);
        Self { next: items.last().filter(|_| has_more).map(|last| id(last).to_string()), items }
    }

    pub(crate) fn map<U>(self, convert: impl FnMut(T) -> U) -> List<U> {
        List { items: self.items.into_iter().map(convert).collect(), next: self.next }
    }
}
