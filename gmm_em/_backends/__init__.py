"""The arithmetic of a pass, compiled or in array-API calls. Start reading at `passes`."""
