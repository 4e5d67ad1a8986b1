use super::{Exit, terminal};
use crate::commands::doctor::{self, Finding};
use crate::settings::Sources;

pub async fn run(sources: &Sources) -> anyhow::Result<Exit> {
    terminal::titled(["SETTING", "VALUE", "FROM"], sources.effective())?;
    say!("");
    let mut failures = 0;
    for finding in doctor::examine(sources).await {
        match finding {
            Finding::Fine(what) => say!("ok      {what}"),
            Finding::Advice(what) => say!("advice  {what}"),
            Finding::Failure { problem, remedy } => {
                failures += 1;
                say!("FAIL    {problem}");
                say!("        to mend: {remedy}");
            }
        }
    }
    say!("");
    say!("Failures: {failures}");
    Ok(Exit::with_findings(failures > 0))
}
