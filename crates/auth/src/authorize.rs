//! The one function that authorizes.

use std::collections::BTreeSet;

use geminga_protocol::{Action, ComponentKind};

/// What an operation asks of its caller. A superuser meets every need, and a tenant's admin all but the first.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Need {
    Superuser,
    TenantAdmin,
    Produce,
    Consume,
    ProduceOrConsume,
    /// To deploy and run components of this kind.
    Manage(ComponentKind),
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
            Self::Manage(ComponentKind::Function) => "the functions permission",
            Self::Manage(ComponentKind::Source) => "the sources permission",
            Self::Manage(ComponentKind::Sink) => "the sinks permission",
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
    /// If its token is narrowed, what that leaves it here.
    pub narrowed_to: Option<BTreeSet<Action>>,
}

pub fn authorize(need: Need, standing: &Standing) -> bool {
    let is_among = |actions: &BTreeSet<Action>| match need {
        Need::AnyRole => true,
        Need::Superuser | Need::TenantAdmin => false,
        Need::Produce => actions.contains(&Action::Produce),
        Need::Consume => actions.contains(&Action::Consume),
        Need::ProduceOrConsume => actions.contains(&Action::Produce) || actions.contains(&Action::Consume),
        Need::Manage(ComponentKind::Function) => actions.contains(&Action::Functions),
        Need::Manage(ComponentKind::Source) => actions.contains(&Action::Sources),
        Need::Manage(ComponentKind::Sink) => actions.contains(&Action::Sinks),
    };
    let role_may = standing.is_superuser
        || standing.is_tenant_admin && need != Need::Superuser
        || is_among(&standing.granted) && !standing.is_barred_from_subscription;
    role_may && standing.narrowed_to.as_ref().is_none_or(is_among)
}

/// The names under which a grant applies to a role: its own, and those with a `*` for its start or its end.
pub fn names_for(role: &str) -> impl Iterator<Item = String> {
    let cuts = (0..=role.len()).filter_map(|index| role.split_at_checked(index));
    [role.to_owned()].into_iter().chain(cuts.flat_map(|(start, end)| [format!("{start}*"), format!("*{end}")]))
}
