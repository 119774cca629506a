"""The interactive console and the wall monitor."""
