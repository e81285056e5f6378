"""Tables of measures by participant, recording and label."""
