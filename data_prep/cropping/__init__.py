"""From illustrations to cropped samples: `pipeline` drives `worker`, and keeps what it learns in `ledger`."""
