"""The loop, shards, resuming and publishing, which know nothing of variants or sets."""
