"""The columns of tables as features, and tables that come batch by batch."""
