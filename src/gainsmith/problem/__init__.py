"""Plants and costs: what the user states, validated."""
