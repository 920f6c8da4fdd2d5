"""From illustrations to cropped samples: `sweep` drives `worker` and fills `ledger`, which `pipeline` publishes."""
