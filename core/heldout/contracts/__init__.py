"""The contracts that plugins and outcome types implement, and the rows that a metric scores."""
