//! The households that a collection exercise has, or is about to have.

use std::ops::ControlFlow;

use sha2::{Digest, Sha256};
use uuid::Uuid;

use crate::db::{Connection, query};
use crate::error::Result;

/// Where a household is.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Known {
    Case(Uuid),
    InJob(Uuid),
}

/// Stands for some cells. The salt is drawn for each run, so that a digest in a temporary file
/// cannot be used to test a guess about a person.
pub struct Digester {
    salt: [u8; 16],
}

impl Default for Digester {
    fn default() -> Self {
        Self {
            salt: rand::random(),
        }
    }
}

impl Digester {
    /// Each cell after its length, as in the server's `array_send`.
    pub fn digest<'a>(&self, cells: impl Iterator<Item = &'a str>) -> u128 {
        let mut hash = Sha256::new_with_prefix(self.salt);
        for cell in cells {
            hash.update((cell.len() as u32).to_be_bytes());
            hash.update(cell);
        }
        first_bits(&hash.finalize())
    }
}

pub struct Sources<'a> {
    pub exercise: Uuid,
    /// Jobs whose rows may all become cases, unless rejected.
    pub unfinished: &'a [Uuid],
    /// Jobs whose rows do so only if they were sent.
    pub cancelled: &'a [Uuid],
}

/// Visits the digest of each household's `columns`, in order and cases first. It is one snapshot,
/// so a row that becomes a case meanwhile is seen once.
pub async fn sorted(
    db: &mut Connection,
    sources: Sources<'_>,
    columns: &[&str],
    digester: &Digester,
    mut visit: impl FnMut(u128, Known) -> Result<()>,
) -> Result<()> {
    let list =
        |cell: fn(usize) -> String| Vec::from_iter((5..5 + columns.len()).map(cell)).join(", ");
    let of_case = list(|n| format!("coalesce(sample ->> ${n}, sample_sensitive ->> ${n}, '')"));
    let of_row = list(|n| format!("coalesce(row_data ->> ${n}, '')"));
    let sql = format!(
        "select substr(sha256($4 || substr(array_send(cells), 21)), 1, 16), is_in_job, id
         from (select array[{of_case}] as cells, false as is_in_job, id
               from cases where collection_exercise_id = $1
               union all
               select array[{of_row}], true, job_id from job_row r
               where cardinality($2) + cardinality($3) > 0
                   and (job_id = any($2) and job_row_status <> 'VALIDATED_ERROR'
                        or job_id = any($3) and job_row_status = 'PROCESSED')
                   and (job_row_status = 'STAGED' or not exists (select from cases where id = r.id offset 0))
              ) households
         order by 1, 2"
    );
    let select = (query(sql).bind(sources.exercise))
        .bind(sources.unfinished)
        .bind(sources.cancelled)
        .bind(&digester.salt[..]);
    let select = (columns.iter()).fold(select, |select, &column| select.bind(column));

    db.without_deadlines().await?;
    db.for_each(select, |row| {
        let known = match (row.try_get(1)?, row.try_get(2)?) {
            (true, job) => Known::InJob(job),
            (false, case) => Known::Case(case),
        };
        visit(first_bits(row.try_get(0)?), known).map(ControlFlow::Continue)
    })
    .await
}

fn first_bits(hash: &[u8]) -> u128 {
    u128::from_be_bytes(std::array::from_fn(|index| hash[index]))
}
