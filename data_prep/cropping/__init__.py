"""From illustrations to cropped samples: `sweep` drives `worker` and fills the ledger, which `pipeline` publishes."""
