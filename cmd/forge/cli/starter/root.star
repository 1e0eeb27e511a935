workspace(name = "livecd")
