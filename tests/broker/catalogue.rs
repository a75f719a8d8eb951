//! The catalogue's contract. Each test runs on SQLite and on Postgres.

use std::collections::BTreeSet;

use futures_util::future::join_all;
use geminga_metadata::{
    Catalogue,
    CatalogueError::{ClaimLost, Exists, Invalid, NotEmpty, NotFound},
    GrantScope, LedgerKind, Location, Seal, TopicEdit, TopicRecord, Trim,
};
use geminga_protocol::{
    Action, LedgerId, LedgerSize, NamespaceName, NodeId, Placement, TenantInfo, Timestamp, TopicName,
};

use crate::support::new_database;

macro_rules! on_both_databases {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            use super::*;

            #[tokio::test]
            async fn sqlite() {
                let folder = tempfile::TempDir::with_prefix("odd ?#% name").unwrap();
                $test(Location::Sqlite(folder.path().join("catalogue"))).await;
            }

            #[tokio::test]
            async fn postgres() {
                if let Some(url) = new_database().await {
                    $test(Location::Postgres(url)).await;
                }
            }
        }
    )*};
}

on_both_databases!(
    a_new_catalogue_is_seeded_once_and_keeps_its_cluster,
    nothing_is_deleted_from_under_what_it_holds,
    grants_add_up_and_go_with_their_topic,
    a_new_claim_ends_the_old_and_a_repeated_commit_is_made_once,
    garbage_is_only_what_was_given_up,
    ledger_ids_are_never_given_out_twice,
);

async fn open(location: &Location) -> Catalogue {
    Catalogue::open(location, "east").await.unwrap()
}

async fn new_topic(catalogue: &Catalogue, name: &str, partitions: u32) -> TopicName {
    let topic = name.parse().unwrap();
    catalogue.create_topic(&topic, &TopicRecord { partitions, ..TopicRecord::default() }).await.unwrap();
    topic
}

fn opening(ledger: u64) -> TopicEdit {
    TopicEdit::Open(LedgerId(ledger), LedgerKind::Messages, Placement { nodes: vec![NodeId(1)], ack_quorum: 1 })
}

async fn a_new_catalogue_is_seeded_once_and_keeps_its_cluster(location: Location) {
    let first = open(&location).await;
    let default: NamespaceName = "public/default".parse().unwrap();
    assert_eq!(first.namespaces(&default.tenant()).await.unwrap(), std::slice::from_ref(&default));
    first.delete_namespace(&default).await.unwrap();

    let second = open(&location).await;
    assert_eq!((second.instance(), second.clusters().await.unwrap()), (first.instance(), vec!["east".into()]));
    assert!(matches!(second.check_namespace(&default).await, Err(NotFound(_))));
    assert!(matches!(Catalogue::open(&location, "west").await, Err(Invalid(_))));
}

async fn nothing_is_deleted_from_under_what_it_holds(location: Location) {
    let (catalogue, namespace) = (open(&location).await, "shop/eu".parse::<NamespaceName>().unwrap());
    assert!(matches!(catalogue.create_namespace(&namespace).await, Err(NotFound(_))));
    let info = TenantInfo { allowed_clusters: ["east".into()].into(), ..TenantInfo::default() };
    catalogue.create_tenant(&namespace.tenant(), &info).await.unwrap();
    catalogue.create_namespace(&namespace).await.unwrap();
    let topic = new_topic(&catalogue, "shop/eu/it's; -- é", 2).await;
    assert!(matches!(catalogue.create_topic(&topic, &TopicRecord::default()).await, Err(Exists(_))));
    assert_eq!(catalogue.topics(&namespace, false).await.unwrap(), [topic.partition(0), topic.partition(1)]);

    assert!(matches!(catalogue.delete_tenant(&namespace.tenant()).await, Err(NotEmpty(_))));
    assert!(matches!(catalogue.delete_namespace(&namespace).await, Err(NotEmpty(_))));
    assert!(matches!(catalogue.delete_partitioned_topic(&topic).await, Err(NotEmpty(_))));
    for index in 0..2 {
        catalogue.delete_topic(&topic.partition(index)).await.unwrap();
    }
    catalogue.delete_partitioned_topic(&topic).await.unwrap();
    catalogue.delete_namespace(&namespace).await.unwrap();
    catalogue.delete_tenant(&namespace.tenant()).await.unwrap();
    assert_eq!(catalogue.tenants().await.unwrap(), ["public"]);
}

async fn grants_add_up_and_go_with_their_topic(location: Location) {
    let catalogue = open(&location).await;
    let topic = new_topic(&catalogue, "t", 0).await;
    let (produce, consume) = (BTreeSet::from([Action::Produce]), BTreeSet::from([Action::Consume]));
    catalogue.grant(GrantScope::Namespace(&topic.namespace()), "clerk", &produce).await.unwrap();
    for actions in [&produce, &consume] {
        catalogue.grant(GrantScope::Topic(&topic), "clerk", actions).await.unwrap();
    }
    let granted = async |role| catalogue.grants(GrantScope::Topic(&topic), role).await.unwrap().remove("clerk");
    assert_eq!([granted(None).await, granted(Some("other")).await], [Some(&produce | &consume), None]);

    catalogue.delete_topic(&topic).await.unwrap();
    assert!(matches!(catalogue.grant(GrantScope::Topic(&topic), "clerk", &consume).await, Err(NotFound(_))));
    new_topic(&catalogue, "t", 0).await;
    assert_eq!(granted(Some("clerk")).await, Some(produce));
}

async fn a_new_claim_ends_the_old_and_a_repeated_commit_is_made_once(location: Location) {
    let catalogue = open(&location).await;
    let topic = new_topic(&catalogue, "t", 0).await;
    let first = catalogue.claim_topic(&topic).await.unwrap().claim;
    let seal = Seal { first_offset: 0, size: LedgerSize { entries: 7, bytes: 1 << 40, last_time: Timestamp(9) } };
    let edits = [opening(1), TopicEdit::Seal(LedgerId(1), seal), TopicEdit::Snapshot(Some(vec![0, 255]))];
    let old = catalogue.commit(first, &edits).await.unwrap();
    assert_eq!(catalogue.commit(first, &edits).await.unwrap(), old);

    let new = catalogue.claim_topic(&topic).await.unwrap();
    assert!(matches!(catalogue.commit(old, &[opening(2)]).await, Err(ClaimLost)));
    assert_eq!((new.end_offset, new.snapshot), (7, Some(vec![0, 255])));
    assert_eq!(Vec::from_iter(new.ledgers.iter().map(|it| (it.id, it.seal))), [(LedgerId(1), Some(seal))]);

    // Whichever of a commit and a claim comes second, the new owner knows every ledger that was opened.
    let mut claim = new.claim;
    for ledger in 10..40 {
        let edits = [opening(ledger)];
        let (committed, claimed) = tokio::join!(catalogue.commit(claim, &edits), catalogue.claim_topic(&topic));
        let claimed = claimed.unwrap();
        assert_eq!(claimed.ledgers.iter().any(|it| it.id == LedgerId(ledger)), committed.is_ok());
        claim = claimed.claim;
    }
}

async fn garbage_is_only_what_was_given_up(location: Location) {
    let catalogue = open(&location).await;
    let topic = new_topic(&catalogue, "t", 0).await;
    let claim = catalogue.claim_topic(&topic).await.unwrap().claim;
    let trim = TopicEdit::Trim(LedgerId(2), Trim { entries: 5, bytes: 50 });
    let edits = [opening(1), opening(2), opening(3), TopicEdit::Delete(LedgerId(1)), trim];
    catalogue.commit(claim, &edits).await.unwrap();
    let collect = async || {
        let garbage = catalogue.garbage(LedgerId(0)).await.unwrap();
        catalogue.forget_garbage(&garbage).await.unwrap();
        Vec::from_iter(garbage.iter().map(|it| (it.ledger.0, it.before_entry)))
    };
    assert_eq!(collect().await, [(1, None), (2, Some(5))]);
    assert_eq!(collect().await, []);
    catalogue.delete_topic(&topic).await.unwrap();
    assert_eq!(collect().await, [(2, None), (3, None)]);
}

async fn ledger_ids_are_never_given_out_twice(location: Location) {
    let handles = [open(&location).await, open(&location).await];
    let ids = join_all((0..200).map(|index| handles[index % 2].new_ledger_id(LedgerId(0)))).await;
    let ids: BTreeSet<_> = ids.into_iter().map(Result::unwrap).collect();
    assert_eq!(ids.len(), 200);
    let highest = *ids.last().unwrap();
    for handle in &handles {
        assert!(handle.new_ledger_id(highest).await.unwrap() > highest);
    }
    assert!(matches!(handles[0].new_ledger_id(LedgerId(1 << 40)).await, Err(Invalid(_))));
}
