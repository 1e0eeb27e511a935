package step

import (
	"context"
	"time"

	"forge/engine/tree"
)

// Workers run commands on other machines, for steps of the kind Remote.
type Workers interface {
	// Run returns an error only if it could not learn how the command ended.
	Run(context.Context, *RemoteCommand) (*RemoteResult, error)
}

// RemoteCommand is a program for a worker to run, with the worker's own tools.
type RemoteCommand struct {
	Argv []string
	Env  map[string]string
	// Inputs is the folder that the worker lays out. The command starts in Dir, which is in it.
	Inputs *tree.Tree
	Dir    string
	// OutDir is the folder to bring back, relative to Dir; "" for none.
	OutDir  string
	Timeout time.Duration // zero leaves it to the server
	// Fresh runs the command even if the server knows its result.
	Fresh bool
}

// RemoteResult is how a RemoteCommand ended.
type RemoteResult struct {
	ExitCode int
	TimedOut bool
	Output   []byte // what it printed
	// Outputs is what was in OutDir. Its files come from the server when they are read.
	Outputs *tree.Tree
}
