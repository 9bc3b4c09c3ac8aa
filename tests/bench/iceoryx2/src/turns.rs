//! A member of a team, as team.h describes.

use std::fs::File;
use std::io::{Read, Write, stdin, stdout};
use std::os::fd::AsFd;

use crate::ports::Fallible;

pub type Samples = Vec<f64>;

pub fn report(samples: &[f64]) -> Fallible<()> {
    let mut bytes = samples.len().to_ne_bytes().to_vec();
    bytes.extend(samples.iter().flat_map(|sample| sample.to_ne_bytes()));
    stdout().write_all(&bytes)?;
    Ok(stdout().flush()?)
}

pub fn take_turns(mut turn: impl FnMut() -> Samples) -> Fallible<()> {
    // With no buffer, which would take the other members' orders too.
    let mut orders = File::from(stdin().as_fd().try_clone_to_owned()?);
    let mut order = [0];
    report(&[])?;
    while orders.read(&mut order)? == 1 && order == *b"g" {
        report(&turn())?;
    }
    Ok(())
}
