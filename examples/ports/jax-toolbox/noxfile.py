from wheelkiln import sessions

sessions.register()
