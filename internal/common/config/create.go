package config

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
)

// EnforceWith starts the comment on a rule in observe mode. The mode that is meant for the rule follows it.
const EnforceWith = "to enforce it, write "

// CheckNew lets a command fail before its work if Create would find something at path.
func CheckNew(path, command string) error {
	if _, err := os.Lstat(path); err == nil {
		return fmt.Errorf("%s exists already, and %s overwrites nothing; move it, or name another file with --output", path, command)
	}
	return nil
}

// Create writes a new file, whole or not at all. It fails if anything is at path, a link included.
func Create(path, text string, perm fs.FileMode) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, perm)
	if err != nil {
		return err
	}
	_, err = file.WriteString(text)
	if err = errors.Join(err, file.Close()); err != nil {
		return errors.Join(err, os.Remove(path))
	}
	return nil
}
