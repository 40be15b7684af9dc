"""The report: a finished run is streamed into digests, which become sentences, tables and figures."""
