"""Jobs placed on machines: the three models of server-simulator."""
