"""Export of results to table files and to the HTML report."""
