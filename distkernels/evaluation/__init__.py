"""Judging methods: splits of labelled sets, and the figures measured on them."""
