"""The HTTPS server, and the routes that control the emulator."""
