//! Why a call or an attempt failed, and what follows from each category.

use std::{borrow::Cow, fmt, time::Duration};

use serde::{Deserialize, Serialize};

/// The kind of a failure. It decides whether the work is tried again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Category {
    /// No reply in time, or 408.
    Timeout,
    /// DNS, connect, TLS or a reset.
    Network,
    /// Any 5xx but 501.
    Server,
    /// An unreadable or cut-off body.
    InvalidResponse,
    /// The provider asks for fewer calls.
    RateLimited,
    /// The provider's allowance is spent.
    Quota,
    /// Trouble with this call or write alone, which may pass.
    Transient,
    /// The reply fails the task's `result`.
    InvalidResult,
    /// The credentials were refused.
    Auth,
    /// The request is wrong, or could not be made.
    Request,
    /// The task's SQL is wrong.
    Write,
    /// The attempt outlasted `attempt_timeout`.
    Deadline,
    /// A Rust handler failed or panicked.
    Handler,
    /// The job's worker died more than `max_recoveries` times.
    Lost,
    /// The run was cancelled.
    Cancelled,
}

impl Category {
    #[doc(hidden)]
    pub const ALL: [Self; 15] = [
        Self::Timeout,
        Self::Network,
        Self::Server,
        Self::InvalidResponse,
        Self::RateLimited,
        Self::Quota,
        Self::Transient,
        Self::InvalidResult,
        Self::Auth,
        Self::Request,
        Self::Write,
        Self::Deadline,
        Self::Handler,
        Self::Lost,
        Self::Cancelled,
    ];

    /// The name used in the config, the API and the history.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Timeout => "timeout",
            Self::Network => "network",
            Self::Server => "server",
            Self::InvalidResponse => "invalid_response",
            Self::RateLimited => "rate_limited",
            Self::Quota => "quota",
            Self::Transient => "transient",
            Self::InvalidResult => "invalid_result",
            Self::Auth => "auth",
            Self::Request => "request",
            Self::Write => "write",
            Self::Deadline => "deadline",
            Self::Handler => "handler",
            Self::Lost => "lost",
            Self::Cancelled => "cancelled",
        }
    }

    /// Whether this suggests that the whole provider is down.
    pub fn counts_for_breaker(self) -> bool {
        matches!(self, Self::Timeout | Self::Network | Self::Server | Self::InvalidResponse)
    }

    /// Whether a later attempt may succeed.
    pub fn is_retryable(self) -> bool {
        self.counts_for_breaker()
            || matches!(self, Self::RateLimited | Self::Quota | Self::Transient | Self::Deadline)
    }
}

impl std::str::FromStr for Category {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        Self::ALL.into_iter().find(|category| category.as_str() == name).ok_or_else(|| {
            format!("`{name}` is not a category: {}", Self::ALL.map(Self::as_str).join(", "))
        })
    }
}

impl fmt::Display for Category {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

/// A failed call or attempt. Its message is stored and shown, so it must hold no credentials.
#[derive(Clone, Debug, PartialEq, Serialize, thiserror::Error)]
#[error("{category}: {message}")]
#[non_exhaustive]
pub struct Failure {
    /// What kind of failure this is.
    pub category: Category,
    /// The cause, for a person to read.
    pub message: String,
    /// The HTTP status, if there was a reply.
    pub status: Option<u16>,
    /// Whether the call may have taken effect all the same.
    pub uncertain: bool,
    /// How long the provider asked us to wait.
    #[serde(skip)]
    pub retry_after: Option<Duration>,
    /// Whether the provider answered well, but not as this task needs.
    #[serde(skip)]
    is_tasks_own: bool,
    /// Whether another try would only meet the same, whatever the category.
    #[serde(skip)]
    is_final: bool,
}

const MAX_MESSAGE_BYTES: usize = 2000;
const MAX_RETRY_AFTER: Duration = Duration::from_secs(24 * 3600);

/// Cuts a long text short, and marks the cut.
pub fn clipped(text: &str, most_bytes: usize) -> Cow<'_, str> {
    match text.floor_char_boundary(most_bytes) {
        end if end < text.len() => format!("{}…", &text[..end]).into(),
        _ => text.into(),
    }
}

/// A request that is wrong, or cannot be made.
pub fn refusal(message: impl Into<String>) -> Failure {
    Failure::new(Category::Request, message)
}

impl Failure {
    /// A failure with no status and no wait. A long message is cut short.
    pub fn new(category: Category, message: impl Into<String>) -> Self {
        let message = clipped(&message.into().replace('\0', "\u{fffd}"), MAX_MESSAGE_BYTES).into();
        Self {
            category,
            message,
            status: None,
            uncertain: false,
            retry_after: None,
            is_tasks_own: false,
            is_final: false,
        }
    }

    /// Sets the wait that replaces the computed delay, up to 24 hours.
    pub fn with_retry_after(mut self, wait: Duration) -> Self {
        self.retry_after = Some(wait.min(MAX_RETRY_AFTER));
        self
    }

    /// Whether a later attempt may succeed.
    pub fn is_retryable(&self) -> bool {
        self.category.is_retryable() && !self.is_final
    }

    /// Makes it the task's own, and final.
    #[doc(hidden)]
    pub fn for_good(self) -> Self {
        Self { is_final: true, ..self.of_this_task_alone() }
    }

    #[doc(hidden)]
    pub fn of_this_task_alone(self) -> Self {
        Self { is_tasks_own: true, ..self }
    }

    #[doc(hidden)]
    pub fn counts_for_breaker(&self) -> bool {
        self.category.counts_for_breaker() && !self.is_tasks_own
    }

    /// The wait that applies to all of the provider's calls.
    #[doc(hidden)]
    pub fn hold(&self) -> Option<Duration> {
        self.retry_after.filter(|_| self.category != Category::Transient)
    }
}
