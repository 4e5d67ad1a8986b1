//! One test binary, with a file for each area of behaviour.

mod chaos;
mod check;
mod compatibility;
mod conformance;
mod connections;
mod crashes;
mod credentials;
mod demo;
mod doctor;
mod export;
mod files;
mod jobs;
mod leadership;
mod limits;
mod load;
mod observability;
mod ordering;
mod outages;
mod properties;
mod settings;
mod stripes;
mod support;
