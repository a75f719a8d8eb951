//! The one function that authorizes.

use std::collections::BTreeSet;

use geminga_protocol::Action;

/// What an operation asks of its caller. A superuser meets every need, and a tenant's admin all but the first.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Need {
    Superuser,
    TenantAdmin,
    Produce,
    Consume,
    ProduceOrConsume,
    AnyRole,
}

impl Need {
    /// Completes "this needs".
    pub fn describe(self) -> &'static str {
        match self {
            Self::AnyRole => "any role",
            Self::Superuser => "a superuser",
            Self::TenantAdmin => "an admin of the tenant",
            Self::Produce => "the produce permission",
            Self::Consume => "the consume permission",
            Self::ProduceOrConsume => "the produce or the consume permission",
        }
    }
}

/// What is known of a role at the thing that it asks about. The default has no right at all.
#[derive(Debug, Clone, Default)]
pub struct Standing {
    pub is_superuser: bool,
    pub is_tenant_admin: bool,
    pub granted: BTreeSet<Action>,
    /// The subscription is kept for certain roles, and this is none of them.
    pub is_barred_from_subscription: bool,
}

pub fn authorize(need: Need, standing: &Standing) -> bool {
    let has = |action| standing.granted.contains(&action) && !standing.is_barred_from_subscription;
    standing.is_superuser
        || match need {
            Need::AnyRole => true,
            Need::Superuser => false,
            Need::TenantAdmin => standing.is_tenant_admin,
            Need::Produce => standing.is_tenant_admin || has(Action::Produce),
            Need::Consume => standing.is_tenant_admin || has(Action::Consume),
            Need::ProduceOrConsume => standing.is_tenant_admin || has(Action::Produce) || has(Action::Consume),
        }
}
