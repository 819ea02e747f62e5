//! Jinja expressions over a message.
