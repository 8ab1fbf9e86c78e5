//! What this process has found out about its fit.

use std::{collections::HashMap, sync::Arc};

use super::verdict::{Misfit, Rivals};

#[derive(Default)]
pub(crate) struct Standing {
    /// Stays until a check of every provider has passed.
    pub(super) misfit: Option<Misfit>,
    /// For each provider, the incarnation for which this process has adopted its keys.
    pub(super) adopted: HashMap<String, Arc<str>>,
    pub(super) rivals: Rivals,
}
