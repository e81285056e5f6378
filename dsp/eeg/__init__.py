"""EEG: channel names, band powers, artefact rules and the stage that publishes them."""
