use super::{Failure, Rule};

/// A column's rules, under the name that their failures carry.
#[derive(Debug)]
pub struct ColumnValidator {
    name: String,
    rules: Vec<Rule>,
}

impl ColumnValidator {
    pub fn new(name: &str, rules: Vec<Rule>) -> Self {
        Self {
            name: name.to_owned(),
            rules,
        }
    }

    /// Runs every rule, whether or not an earlier one failed.
    pub fn validate<'a>(&'a self, value: Option<&'a str>, failures: &mut Vec<Failure<'a>>) {
        for rule in &self.rules {
            if let Err(message) = rule.check(value) {
                failures.push(Failure::of_cell(&self.name, rule.name(), value, message));
            }
        }
    }
}
