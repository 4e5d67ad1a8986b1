//! One job's rows that were sent and wait to be applied: a copy of what their status says.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use tokio::sync::watch;
use uuid::Uuid;

use super::case_order::CaseOrder;
use crate::pipeline::Window;
use crate::store::sent_rows::SentRow;

pub struct Waiting {
    rows: Mutex<HashMap<Uuid, SentRow>>,
    count: watch::Sender<usize>,
    order: Arc<CaseOrder>,
}

impl Waiting {
    pub fn new(order: Arc<CaseOrder>) -> Self {
        Self {
            rows: Mutex::default(),
            count: watch::Sender::new(0),
            order,
        }
    }

    pub fn window(&self, rows: usize) -> Window {
        let taken = self.count.subscribe();
        Window { rows, taken }
    }

    pub fn add(&self, sent: impl Iterator<Item = SentRow>) {
        self.change(|rows| rows.extend(sent.map(|row| (row.id, row))));
    }

    /// Starts over from rows that were sent before this pass, which keep their cases busy.
    pub fn adopt(&self, sent: &[SentRow]) {
        (sent.iter()).for_each(|row| self.order.occupy(row.case, row.id));
        self.change(|rows| *rows = sent.iter().map(|row| (row.id, *row)).collect());
    }

    /// The rows were deleted or rejected, which makes room in the window and frees their cases.
    pub fn remove(&self, ids: &[Uuid]) {
        self.order.release(ids.iter().copied());
        self.change(|rows| ids.iter().for_each(|id| _ = rows.remove(id)));
    }

    /// In the order of the indexes that they are looked up in.
    pub fn rows(&self) -> Vec<SentRow> {
        let mut rows = Vec::from_iter(self.rows.lock().expect("not poisoned").values().copied());
        rows.sort_unstable_by_key(|row| row.case);
        rows
    }

    pub fn contains(&self, id: &Uuid) -> bool {
        self.rows.lock().expect("not poisoned").contains_key(id)
    }

    pub fn count(&self) -> usize {
        *self.count.borrow()
    }

    pub async fn until_none(&self) {
        _ = self.count.subscribe().wait_for(|&count| count == 0).await;
    }

    pub async fn until_some(&self) {
        _ = self.count.subscribe().wait_for(|&count| count > 0).await;
    }

    fn change(&self, change: impl FnOnce(&mut HashMap<Uuid, SentRow>)) {
        let mut rows = self.rows.lock().expect("not poisoned");
        change(&mut rows);
        self.count.send_replace(rows.len());
    }
}
