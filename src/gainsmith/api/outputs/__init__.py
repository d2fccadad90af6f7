"""What a result can be turned into: files, pictures, a report, C."""
