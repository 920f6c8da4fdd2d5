"""Pictures and tags, from the files that users have to the batches that models train on."""
