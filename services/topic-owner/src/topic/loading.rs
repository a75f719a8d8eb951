//! Claims a topic, fences and seals what its last owner left open, and restores its subscriptions.

use std::sync::Arc;

use geminga_ledger::LedgerError;
use geminga_metadata::{CatalogueError, ClaimedTopic, LedgerKind, Seal, TopicEdit};
use geminga_protocol::{LedgerId, LedgerSize, Timestamp, TopicName};
use geminga_rpc::{OwnerError, TopicRequest};
use tokio::{sync::mpsc, time::Instant};

use super::{Services, Topic, closing::delete, consuming::Waiter, unavailable};
use crate::{
    appender::Appender,
    committer::Committer,
    inbox::{Call, Message, answer},
    ledger_list::LedgerList,
    state::{self, Saver, StateError},
    subscription::Subscriptions,
};

#[derive(Debug, thiserror::Error)]
enum LoadError {
    #[error(transparent)]
    Catalogue(#[from] CatalogueError),
    #[error(transparent)]
    Ledger(#[from] LedgerError),
    #[error(transparent)]
    State(#[from] StateError),
}

struct Recovered {
    list: LedgerList,
    committer: Committer,
    saver: Saver<Waiter>,
    subscriptions: Subscriptions,
}

/// If the topic cannot be loaded, tells those who asked for it why.
pub(super) async fn load(name: TopicName, services: Arc<Services>, inbox: mpsc::Receiver<Message>) -> Option<Topic> {
    let Recovered { list, committer, saver, subscriptions } = match recover(&name, &services).await {
        Ok(recovered) => recovered,
        Err(error) => {
            refuse_all(&name, &services, inbox, error).await;
            return None;
        }
    };
    let last_time = list.ledgers().iter().map(|ledger| ledger.size.last_time).max().unwrap_or_default();
    let (producers, consumers, stirred, reads, published, delivered) = Default::default();
    Some(Topic {
        appender: Appender::new(services.ledger_bytes, last_time),
        name,
        services,
        inbox,
        list,
        committer,
        saver,
        producers,
        subscriptions,
        consumers,
        stirred,
        reads,
        published,
        delivered,
        now: Instant::now(),
        time: Timestamp::now(),
        last_used: None,
        next_tidy: Instant::now(),
        closing: None,
        lost: None,
    })
}

async fn recover(name: &TopicName, services: &Services) -> Result<Recovered, LoadError> {
    let _turn = services.loads.acquire().await;
    let ClaimedTopic { claim, end_offset, snapshot, ledgers } = services.catalogue.claim_topic(name).await?;
    let highest = ledgers.last().map_or(LedgerId(0), |ledger| ledger.id);
    let mut committer = Committer::new(services.catalogue.clone(), claim, highest);
    let (mut list, mut subscriptions) = (LedgerList::ending_at(end_offset), Subscriptions::new());
    if let Some(snapshot) = snapshot {
        state::restore(&mut subscriptions, &snapshot)?;
    }
    let mut state_ledgers = Vec::new();
    for ledger in ledgers {
        match (ledger.kind, ledger.seal) {
            (LedgerKind::State, _) => {
                state::replay(&services.ledgers, &ledger, &mut subscriptions).await?;
                state_ledgers.push(ledger.id);
            }
            (LedgerKind::Messages, Some(seal)) => list.add_sealed(ledger.id, ledger.placement, seal, ledger.trim),
            (LedgerKind::Messages, None) => {
                let known = LedgerSize { entries: ledger.trim.entries, bytes: ledger.trim.bytes, ..Default::default() };
                let size = services.ledgers.recover(ledger.id, &ledger.placement, known).await?;
                let seal = Seal { first_offset: list.end(), size };
                committer.queue([TopicEdit::Seal(ledger.id, seal)]);
                list.add_sealed(ledger.id, ledger.placement, seal, ledger.trim);
            }
        }
    }
    // Another recovery could end a ledger elsewhere, so nothing is served until this one stands.
    committer.commit_now().await?;
    let mut saver = Saver::new(state_ledgers);
    for (subscription_name, subscription) in &mut subscriptions {
        if subscription.cursor.clamp(list.end()) {
            tracing::error!(topic = %name, subscription = %subscription_name, "acks lay past the topic's end");
            saver.note_replaced(subscription_name, Instant::now());
        }
        list.skip_gaps(&mut subscription.cursor);
    }
    Ok(Recovered { list, committer, saver, subscriptions })
}

async fn refuse_all(name: &TopicName, services: &Services, mut inbox: mpsc::Receiver<Message>, error: LoadError) {
    let mut refusal = match error {
        LoadError::Catalogue(CatalogueError::NotFound(_)) => OwnerError::TopicNotFound(name.clone()),
        LoadError::Catalogue(CatalogueError::ClaimLost) => OwnerError::Moved,
        error => {
            tracing::error!(topic = %name, %error, "the topic could not be loaded");
            unavailable(format_args!("topic {name} could not be loaded: {error}"))
        }
    };
    inbox.close();
    while let Some(message) = inbox.recv().await {
        let Message::Call(call) = message else { continue };
        match (*call, &refusal) {
            // The way out for a topic that is damaged beyond loading.
            (Call::Request(TopicRequest::Delete { force: true }, reply), OwnerError::Unavailable(_)) => {
                answer(reply, delete(name, services).await);
                refusal = OwnerError::Moved;
            }
            (call, _) => call.refuse(refusal.clone()),
        }
    }
}
