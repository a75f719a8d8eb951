//! Memory for whoever asks, and in equal shares once it runs short.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::AcqRel, Ordering::Relaxed},
};

#[derive(Debug)]
pub struct Pool {
    bytes: usize,
    lent: AtomicUsize,
    /// May wrap below zero for a moment.
    users: AtomicUsize,
}

impl Pool {
    pub fn new(bytes: usize) -> Arc<Self> {
        Arc::new(Self { bytes, lent: AtomicUsize::new(0), users: AtomicUsize::new(0) })
    }

    pub fn stake(self: &Arc<Self>) -> Stake {
        Stake(Arc::new((self.clone(), AtomicUsize::new(0))))
    }
}

/// One tenant's use of a pool. It counts either bytes, or holders that are to have equal parts. Cheap to clone.
#[derive(Debug, Clone)]
pub struct Stake(Arc<(Arc<Pool>, AtomicUsize)>);

impl Stake {
    pub fn held(&self) -> usize {
        self.0.1.load(Relaxed)
    }

    fn share(&self) -> usize {
        let pool = &self.0.0;
        pool.bytes / pool.users.load(Relaxed).cast_signed().max(1).cast_unsigned()
    }

    /// What is left of its share, or of the pool if that is more.
    pub fn room(&self) -> usize {
        let pool = &self.0.0;
        self.share().saturating_sub(self.held()).max(pool.bytes.saturating_sub(pool.lent.load(Relaxed)))
    }

    /// Where it counts holders.
    pub fn bytes_for_each(&self) -> usize {
        self.share() / self.held().max(1)
    }

    pub fn lend(&self, amount: usize) -> Loan {
        let mut loan = Loan { stake: self.clone(), amount: 0 };
        loan.set(amount);
        loan
    }
}

/// Counts against a stake until it is dropped.
#[derive(Debug)]
pub struct Loan {
    stake: Stake,
    amount: usize,
}

impl Loan {
    pub fn stake(&self) -> &Stake {
        &self.stake
    }

    pub fn set(&mut self, amount: usize) {
        let ((pool, held), before) = (&*self.stake.0, std::mem::replace(&mut self.amount, amount));
        if amount != before {
            pool.lent.fetch_add(amount.wrapping_sub(before), Relaxed);
        }
        if amount > before && held.fetch_add(amount - before, AcqRel) == 0 {
            pool.users.fetch_add(1, AcqRel);
        } else if amount < before && held.fetch_sub(before - amount, AcqRel) == before - amount {
            pool.users.fetch_sub(1, AcqRel);
        }
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        self.set(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn many_holders_shrink_only_their_own_tenant_s_parts() {
        let pool = Pool::new(1000);
        let (crowded, lone) = (pool.stake(), pool.stake());
        let crowd = Vec::from_iter((0..100).map(|_| crowded.lend(1)));
        assert_eq!(crowded.bytes_for_each(), 10);
        let _own = lone.lend(1);
        assert_eq!((crowded.bytes_for_each(), lone.bytes_for_each()), (5, 500));
        drop(crowd);
        assert_eq!(lone.bytes_for_each(), 1000);
    }

    #[test]
    fn what_others_leave_can_be_used_and_a_latecomer_still_gets_its_share() {
        let pool = Pool::new(1000);
        let (greedy, modest) = (pool.stake(), pool.stake());
        let _little = modest.lend(100);
        let mut much = greedy.lend(600);
        assert_eq!(greedy.room(), 300);
        much.set(900);
        assert_eq!((greedy.room(), modest.room()), (0, 400));
    }
}
