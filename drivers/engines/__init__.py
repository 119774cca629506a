"""What the drivers of batch engines share."""
