//! Members, roles, keys and the pause switch. These need only the database, so the command line shares them.

use checkrein_core::identity::{self, Member};
use checkrein_core::ledger::Key;
use checkrein_core::{KeyId, Role, TenantId, UserId};
use checkrein_store::Store;

use crate::views::{KeyView, MemberView};
use crate::{Caller, Engine, Error, Ids, List, Paging, auth};

const MOST_ROLES_AT_ONCE: usize = 100;

fn check_count(roles: &[Role]) -> Result<(), Error> {
    let too_many = || Error::Invalid(format!("at most {MOST_ROLES_AT_ONCE} roles can be given at once"));
    (roles.len() <= MOST_ROLES_AT_ONCE).then_some(()).ok_or_else(too_many)
}

/// The right to manage one tenant.
pub struct Admin<'a> {
    pub(crate) store: &'a Store,
    pub(crate) ids: &'a Ids,
    pub(crate) tenant: TenantId,
    pub(crate) actor: Option<UserId>,
}

impl Engine {
    pub fn admin(&self, caller: &Caller) -> Result<Admin<'_>, Error> {
        let actor = Some(caller.with_role(&Role::ADMIN)?.clone());
        Ok(Admin { store: &self.store, ids: &self.ids, tenant: caller.tenant().clone(), actor })
    }
}

impl<'a> Admin<'a> {
    /// For whoever can open the database itself.
    pub fn operator(store: &'a Store, ids: &'a Ids, tenant: TenantId) -> Self {
        Self { store, ids, tenant, actor: None }
    }

    /// Creates the tenant and the member if they are missing, adds `roles`, and makes a key. It is shown only here.
    pub async fn create_key(&self, user: UserId, roles: Vec<Role>) -> Result<KeyView, Error> {
        check_count(&roles)?;
        let id = self.ids.next(self.store.now(), KeyId::new);
        let ((secret, hash), actor) = (auth::mint_key(id, &self.tenant, self.ids), self.actor.clone());
        let key = self.store.write(&self.tenant, vec![Key::Member(user.clone())], move |txn| {
            if !roles.is_empty() {
                identity::grant(txn, actor.as_ref(), &user, &roles)?;
            }
            identity::create_key(txn, actor.as_ref(), &user, id, hash)
        });
        Ok(KeyView { key: Some(secret), ..key.await?.into() })
    }

    pub async fn revoke_key(&self, id: KeyId) -> Result<KeyView, Error> {
        let actor = self.actor.clone();
        let key = self.store.write(&self.tenant, vec![Key::ApiKey(id)], move |txn| {
            identity::revoke_key(txn, actor.as_ref(), id)
        });
        Ok(key.await?.into())
    }

    pub async fn keys(&self, paging: &Paging) -> Result<List<KeyView>, Error> {
        let page = paging.page::<KeyId>()?;
        Ok(List::of(self.store.keys(&self.tenant, &page).await?, &page, |key| key.id).map(KeyView::from))
    }

    pub async fn grant(&self, user: UserId, roles: Vec<Role>) -> Result<MemberView, Error> {
        let (actor, needs) = (self.actor.clone(), vec![Key::Member(user.clone())]);
        let member = self
            .store
            .write(&self.tenant, needs, move |txn| identity::grant(txn, actor.as_ref(), &user, &roles));
        Ok(member.await?.into())
    }

    pub async fn revoke(&self, user: UserId, roles: Vec<Role>) -> Result<MemberView, Error> {
        let (actor, needs) = (self.actor.clone(), vec![Key::Member(user.clone())]);
        let member = self.store.write(&self.tenant, needs, move |txn| {
            roles.iter().try_for_each(|role| identity::revoke(txn, actor.as_ref(), &user, role))?;
            txn.get::<Member>(&user).cloned()
        });
        Ok(member.await?.into())
    }

    pub async fn members(&self, paging: &Paging) -> Result<List<MemberView>, Error> {
        let page = paging.page::<UserId>()?;
        let members = self.store.members(&self.tenant, &page).await?;
        Ok(List::of(members, &page, |member| member.user.clone()).map(MemberView::from))
    }

    pub async fn set_paused(&self, paused: bool) -> Result<(), Error> {
        let actor = self.actor.clone();
        Ok(self
            .store
            .write(&self.tenant, Vec::new(), move |txn| identity::set_paused(txn, actor.as_ref(), paused))
            .await?)
    }
}
