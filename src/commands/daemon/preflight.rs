//! What the daemon looks at once, before it stands for the lock.

use crate::db::Connector;
use crate::error::Result;
use crate::store::case_processor::{self, Presence};
use crate::store::schema::{self, FaultKind};

/// Returns what waiting cannot mend. Any other fault is logged, and holds up only what meets it.
pub async fn check(connector: &Connector, follows: bool) -> Result<Vec<String>> {
    let (mut db, mut unfit) = (connector.connect().await?, Vec::new());
    for fault in schema::faults(&mut db, connector.schema()).await? {
        let (cause, remedy) = (fault.problem, fault.remedy);
        match fault.kind {
            FaultKind::Fatal => unfit.push(format!("{cause} ({remedy})")),
            FaultKind::MissingRight => {
                tracing::error!(cause, remedy, "A database right is missing")
            }
            FaultKind::Other => tracing::error!(cause, remedy, "The database needs mending"),
        }
    }
    match case_processor::presence(&mut db).await? {
        _ if !follows => {
            tracing::info!("Will not follow the Case Processor: consumer.follow is false")
        }
        Presence::Followable => tracing::info!("Will follow the Case Processor"),
        Presence::Absent => tracing::info!("Will follow a Case Processor once one has run here"),
        Presence::Unreadable { remedy } => tracing::error!(
            remedy,
            "Cannot follow the Case Processor, as its tables cannot be read"
        ),
    }
    Ok(unfit)
}
