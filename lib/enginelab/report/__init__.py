"""Figures, tables and the HTML page. Text from outside stays text: only `markup.Html` is ever markup."""
