//! The catalogue's contract. Each test runs on SQLite and on Postgres.

use std::collections::BTreeSet;

use futures_util::future::join_all;
use geminga_metadata::{
    Catalogue,
    CatalogueError::{ClaimLost, Exists, Invalid, NotEmpty, NotFound},
    LedgerChoice, LedgerKind, Location, Member, NodeState, Role, Scope, Seal, TopicEdit, TopicRecord, Trim,
};
use geminga_protocol::{
    Action, HashRange, LedgerId, LedgerSize, MemberId, NamespaceName, NodeId, Persistence, Placement, Schema,
    SchemaType, SchemaVersion, TenantInfo, Timestamp, TopicName,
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
    a_schema_version_is_taken_once_and_goes_with_its_topic,
    garbage_is_only_what_was_given_up,
    ledger_ids_are_never_given_out_twice,
    many_topics_claim_and_commit_at_once_and_each_gets_its_own_outcome,
    a_bundle_changes_hands_by_its_epoch_and_only_its_owner_can_claim,
    a_sealed_ledger_is_audited_and_moved_unless_it_is_deleted,
    a_new_disk_replaces_the_old_and_a_halt_stops_ids_and_garbage,
);

async fn open(location: &Location) -> Catalogue {
    Catalogue::open(location, "east").await.unwrap()
}

async fn new_topic(catalogue: &Catalogue, name: &str, partitions: u32) -> TopicName {
    let topic = name.parse().unwrap();
    catalogue
        .create_topic(&topic, &TopicRecord { partitions, ..TopicRecord::default() }, Default::default())
        .await
        .unwrap();
    topic
}

fn on(node: u64) -> Placement {
    Placement::new(Persistence::SINGLE, 1, vec![NodeId(node)])
}

const OWNER: MemberId = MemberId(1);

async fn join(catalogue: &Catalogue, id: MemberId, address: &str) {
    catalogue.join(&Member { id, role: Role::Owner, address: address.into(), is_draining: false }).await.unwrap();
}

/// A topic whose bundle is `OWNER`'s.
async fn owned_topic(catalogue: &Catalogue, name: &str) -> TopicName {
    let topic = new_topic(catalogue, name, 0).await;
    join(catalogue, OWNER, "here").await;
    let moves = catalogue.bundles(&topic.namespace()).await.unwrap().into_iter().map(|bundle| (bundle, Some(OWNER)));
    catalogue.assign_bundles(&Vec::from_iter(moves)).await.unwrap();
    topic
}

fn opening(ledger: u64) -> TopicEdit {
    TopicEdit::Open(LedgerId(ledger), LedgerKind::Messages, on(1))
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
    assert!(matches!(catalogue.create_namespace(&namespace, &HashRange::equal_parts(2)).await, Err(NotFound(_))));
    let info = TenantInfo { allowed_clusters: ["east".into()].into(), ..TenantInfo::default() };
    catalogue.create_tenant(&namespace.tenant(), &info).await.unwrap();
    catalogue.create_namespace(&namespace, &HashRange::equal_parts(2)).await.unwrap();
    let topic = new_topic(&catalogue, "shop/eu/it's; -- é", 2).await;
    assert!(matches!(
        catalogue.create_topic(&topic, &TopicRecord::default(), Default::default()).await,
        Err(Exists(_))
    ));
    assert_eq!(catalogue.topics(&namespace, false).await.unwrap(), [topic.partition(0), topic.partition(1)]);

    assert!(matches!(catalogue.delete_tenant(&namespace.tenant()).await, Err(NotEmpty(_))));
    assert!(matches!(catalogue.delete_namespace(&namespace).await, Err(NotEmpty(_))));
    assert!(matches!(catalogue.delete_partitioned_topic(&topic).await, Err(NotEmpty(_))));
    for index in 0..2 {
        catalogue.delete_topic(&topic.partition(index), None).await.unwrap();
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
    catalogue.grant(Scope::Namespace(&topic.namespace()), "clerk", &produce).await.unwrap();
    for actions in [&produce, &consume] {
        catalogue.grant(Scope::Topic(&topic), "clerk", actions).await.unwrap();
    }
    let granted = async |role| catalogue.grants(Scope::Topic(&topic)).await.unwrap().remove(role);
    assert_eq!([granted("clerk").await, granted("other").await], [Some(&produce | &consume), None]);

    catalogue.delete_topic(&topic, None).await.unwrap();
    assert!(matches!(catalogue.grant(Scope::Topic(&topic), "clerk", &consume).await, Err(NotFound(_))));
    new_topic(&catalogue, "t", 0).await;
    assert_eq!(granted("clerk").await, Some(produce));
}

async fn a_new_claim_ends_the_old_and_a_repeated_commit_is_made_once(location: Location) {
    let catalogue = open(&location).await;
    let topic = owned_topic(&catalogue, "t").await;
    let first = catalogue.claim_topic(&topic, OWNER).await.unwrap().claim;
    let seal = Seal { first_offset: 0, size: LedgerSize { entries: 7, bytes: 1 << 40, last_time: Timestamp(9) } };
    let edits = [opening(1), TopicEdit::Seal(LedgerId(1), seal), TopicEdit::Snapshot(vec![0, 255])];
    let old = catalogue.commit(first, &edits).await.unwrap();
    assert_eq!(catalogue.commit(first, &edits).await.unwrap(), old);

    let new = catalogue.claim_topic(&topic, OWNER).await.unwrap();
    assert!(matches!(catalogue.commit(old, &[opening(2)]).await, Err(ClaimLost)));
    assert_eq!((new.end_offset, new.snapshot), (7, vec![0, 255]));
    assert_eq!(Vec::from_iter(new.ledgers.iter().map(|it| (it.id, it.seal))), [(LedgerId(1), Some(seal))]);

    // Whichever of a commit and a claim comes second, the new owner knows every ledger that was opened.
    let mut claim = new.claim;
    for ledger in 10..40 {
        let edits = [opening(ledger)];
        let (committed, claimed) = tokio::join!(catalogue.commit(claim, &edits), catalogue.claim_topic(&topic, OWNER));
        let claimed = claimed.unwrap();
        assert_eq!(claimed.ledgers.iter().any(|it| it.id == LedgerId(ledger)), committed.is_ok());
        claim = claimed.claim;
    }
}

async fn garbage_is_only_what_was_given_up(location: Location) {
    let catalogue = open(&location).await;
    let topic = owned_topic(&catalogue, "t").await;
    let claim = catalogue.claim_topic(&topic, OWNER).await.unwrap().claim;
    let trim = TopicEdit::Trim(LedgerId(2), Trim { entries: 5, bytes: 50 });
    let edits = [opening(1), opening(2), opening(3), TopicEdit::Delete(LedgerId(1)), trim];
    catalogue.commit(claim, &edits).await.unwrap();
    let collect = async || {
        let garbage = catalogue.garbage(LedgerId(0)).await.unwrap();
        catalogue.forget_garbage(&Vec::from_iter(garbage.iter().map(|it| (it.clone(), Vec::new())))).await.unwrap();
        Vec::from_iter(garbage.iter().map(|it| (it.ledger.0, it.before_entry)))
    };
    assert_eq!(collect().await, [(1, None), (2, Some(5))]);
    assert_eq!(collect().await, []);
    catalogue.delete_topic(&topic, None).await.unwrap();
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

async fn many_topics_claim_and_commit_at_once_and_each_gets_its_own_outcome(location: Location) {
    let catalogue = open(&location).await;
    let mut topics = vec![owned_topic(&catalogue, "first").await];
    topics.extend(
        join_all((1..100).map(|number| format!("t{number}")).map(async |name| new_topic(&catalogue, &name, 0).await))
            .await,
    );
    let claim_all = async || {
        join_all(topics.iter().map(|topic| catalogue.claim_topic(topic, OWNER))).await.into_iter().map(Result::unwrap)
    };
    let claims: Vec<_> = claim_all().await.map(|claimed| claimed.claim).collect();
    catalogue.claim_topic(&topics[7], OWNER).await.unwrap();

    let commit = async |(number, claim): (u8, _)| {
        catalogue.commit(claim, &[opening(u64::from(number) + 1), TopicEdit::Counters(vec![number])]).await.is_ok()
    };
    let outcomes = join_all((0..).zip(claims).map(commit)).await;
    for ((number, is_made), claimed) in (0..).zip(outcomes).zip(claim_all().await) {
        let expected = Vec::from_iter((number != 7).then_some(number));
        assert_eq!((is_made, &claimed.counters), (number != 7, &expected));
        assert_eq!(Vec::from_iter(claimed.ledgers.iter().map(|ledger| ledger.id.0 as u8 - 1)), expected);
    }
}

async fn a_bundle_changes_hands_by_its_epoch_and_only_its_owner_can_claim(location: Location) {
    let (catalogue, other) = (open(&location).await, MemberId(2));
    let topic = owned_topic(&catalogue, "t").await;
    let bundle = async || {
        let bundles = catalogue.bundles(&topic.namespace()).await.unwrap();
        bundles.into_iter().find(|it| it.name.range.contains(topic.bundle_hash())).unwrap()
    };
    join(&catalogue, other, "there").await;
    assert!(matches!(catalogue.claim_topic(&topic, other).await, Err(ClaimLost)));

    let (read, version) = (bundle().await, catalogue.revision().await.unwrap().version);
    for owner in [other, OWNER] {
        catalogue.assign_bundles(&[(read.clone(), Some(owner))]).await.unwrap();
    }
    assert_eq!((bundle().await.owner, catalogue.revision().await.unwrap().version), (Some(other), version + 1));
    assert!(matches!(catalogue.claim_topic(&topic, OWNER).await, Err(ClaimLost)));
    assert!(!catalogue.split_bundle(&read, topic.bundle_hash()).await.unwrap());
    assert!(catalogue.split_bundle(&bundle().await, topic.bundle_hash()).await.unwrap());
    catalogue.claim_topic(&topic, other).await.unwrap();

    join(&catalogue, MemberId(3), "there").await;
    assert_eq!((bundle().await.owner, catalogue.renew_lease(other).await.unwrap()), (None, false));
}

async fn a_sealed_ledger_is_audited_and_moved_unless_it_is_deleted(location: Location) {
    let (catalogue, ledger) = (open(&location).await, LedgerId(1));
    let claim = catalogue.claim_topic(&owned_topic(&catalogue, "t").await, OWNER).await.unwrap().claim;
    let claim = catalogue.commit(claim, &[opening(1), TopicEdit::Place(ledger, on(77))]).await.unwrap();
    let find = async |choice| catalogue.ledgers(choice, LedgerId(0)).await.unwrap().pop().map(|(_, ledger)| ledger);
    let while_open = find(LedgerChoice::On(NodeId(77))).await.unwrap();
    assert!(!catalogue.move_ledger(ledger, &on(77), &on(88)).await.unwrap());

    let claim = catalogue.commit(claim, &[TopicEdit::SealState(ledger, LedgerSize::default())]).await.unwrap();
    catalogue.finish_audit(&while_open, Timestamp(50)).await.unwrap();
    catalogue.finish_audit(&find(LedgerChoice::Unaudited).await.unwrap(), Timestamp(50)).await.unwrap();
    assert_eq!([find(LedgerChoice::Unaudited).await, find(LedgerChoice::ScrubDue(Timestamp(49))).await], [None, None]);
    assert_eq!(catalogue.audits_due(Timestamp(50)).await.unwrap(), (0, 1));
    assert!(catalogue.move_ledger(ledger, &on(77), &on(88)).await.unwrap());
    assert!(!catalogue.move_ledger(ledger, &on(77), &on(99)).await.unwrap());

    catalogue.commit(claim, &[TopicEdit::Delete(ledger)]).await.unwrap();
    assert!(!catalogue.move_ledger(ledger, &on(88), &on(99)).await.unwrap());
    let garbage = catalogue.garbage(LedgerId(0)).await.unwrap().remove(0);
    catalogue.forget_garbage(&[(garbage, vec![NodeId(88)])]).await.unwrap();
    assert_eq!(catalogue.garbage(LedgerId(0)).await.unwrap()[0].placement.strays, [NodeId(88)].into());
}

async fn a_new_disk_replaces_the_old_and_a_halt_stops_ids_and_garbage(location: Location) {
    let catalogue = open(&location).await;
    for (disk, rack) in [(1, Some("a")), (1, None), (2, None)] {
        catalogue.register_node(NodeId(disk), "here", rack, None).await.unwrap();
    }
    let nodes = catalogue.cluster_state().await.unwrap().nodes;
    assert_eq!(
        Vec::from_iter(nodes.iter().map(|it| (&*it.rack, it.state))),
        [("a", NodeState::Replaced), ("", NodeState::Active)]
    );
    catalogue.retire_node(NodeId(1)).await.unwrap();
    assert!(matches!(catalogue.register_node(NodeId(1), "there", None, None).await, Err(Invalid(_))));

    let claim = catalogue.claim_topic(&owned_topic(&catalogue, "t").await, OWNER).await.unwrap().claim;
    catalogue.commit(claim, &[opening(1), TopicEdit::Delete(LedgerId(1))]).await.unwrap();
    let given_out = catalogue.new_ledger_id(LedgerId(0)).await.unwrap();
    catalogue.check_not_older(Some(given_out)).await.unwrap();
    assert!(catalogue.check_not_older(Some(LedgerId(given_out.0 + 1))).await.is_err());
    catalogue.halt("it went backwards").await.unwrap();
    assert!(catalogue.new_ledger_id(LedgerId(0)).await.is_err());
    assert_eq!(catalogue.garbage(LedgerId(0)).await.unwrap(), []);
}

async fn a_schema_version_is_taken_once_and_goes_with_its_topic(location: Location) {
    let catalogue = open(&location).await;
    let (topic, properties) = (new_topic(&catalogue, "t", 0).await, [("k".into(), "v".into())].into());
    let schema = Schema { kind: SchemaType::KeyValue, definition: vec![0, 0xff], properties };
    for (version, added, is_free) in
        [(0, Some(&schema), true), (0, None, false), (1, None, true), (2, Some(&schema), true)]
    {
        assert_eq!(catalogue.add_schema(&topic, SchemaVersion(version), added).await.unwrap(), is_free);
    }
    let history = catalogue.schemas(&topic).await.unwrap();
    assert_eq!(history.next_version(), SchemaVersion(3));
    assert_eq!(Vec::from_iter(history.records.iter().map(|it| (it.version.0, &it.schema))), [(2, &schema)]);

    catalogue.delete_topic(&topic, None).await.unwrap();
    assert_eq!(catalogue.schemas(&topic).await.unwrap().next_version(), SchemaVersion(0));
    let homeless = catalogue.add_schema(&"public/none/t".parse().unwrap(), SchemaVersion(0), Some(&schema)).await;
    assert!(matches!(homeless, Err(NotFound(_))), "{homeless:?}");
}
