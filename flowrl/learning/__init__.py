"""The update step that every loss runs on: flat weights, one optimizer step, tracing."""
