//! End-to-end tests, in one executable so that the command is built and linked against once.

mod example;
