"""Export of recordings and studies as a BIDS data set."""
