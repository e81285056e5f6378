"""Review's server side and page. The analysis runs in worker processes, so this imports nothing from study/."""
