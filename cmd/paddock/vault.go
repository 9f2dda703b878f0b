package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/pflag"
	"golang.org/x/term"

	"paddock/policy"
	"paddock/policy/text"
	"paddock/vault"
)

const vaultUsage = `Keep secrets from the agent, and grant them to commands and hosts.

  paddock vault set DEPLOY_KEY --for 'deploy prod *'
  paddock vault set GH_TOKEN --for 'gh *' --from-command 'pass show github'
  paddock vault import .env --for 'npm run dev'

  paddock vault set NAME [GRANT] [--from-command CMD]   the value comes from a prompt or standard input
  paddock vault import FILE [GRANT] [--move]            store the variables of a dotenv file
  paddock vault grant NAME... [GRANT]                   replace the grant and keep the value
  paddock vault list | get NAME | rm NAME...
  paddock vault pin                                     accept changes to granted scripts
  paddock vault passphrase                              set, change or remove the passphrase

GRANT:
  --for RULE         the commands that get the secret; with only --to, the agent does
  --to HOST[:PORT]   give a stand-in that works only at HOST
  --real             give the real value of a well-known token, which has its own --to
  --as-file          put the value in a file, and that file's path in the variable
  --writes           let a command that holds the real value change the folders
  --no-ask           do not ask before a shell, an interpreter or a build tool gets it

A secret belongs to the current thread, or to --thread NAME, unless it is --global.
`

// vaultCall is a parsed "paddock vault" command.
type vaultCall struct {
	args               []string
	written            policy.Secret
	real, global, move bool
	command            string

	thread policy.Thread
	dirs   policy.Dirs
	store  *vault.Store
}

func init() { subcommands["vault"] = vaultCommand }

func vaultCommand(args []string) error {
	const many = 1 << 20
	var call vaultCall
	verbs := map[string]struct {
		run         func() error
		least, most int
		grants      bool
	}{
		"set": {call.set, 1, 1, true}, "import": {call.importFile, 1, 1, true}, "grant": {call.grant, 1, many, true},
		"list": {run: call.list}, "get": {call.get, 1, 1, false}, "rm": {call.remove, 1, many, false},
		"pin": {run: call.pin}, "passphrase": {run: call.passphrase},
	}
	name := "--help"
	if len(args) > 0 {
		name = args[0]
	}
	verb, known := verbs[name]
	flags := pflag.NewFlagSet("vault", pflag.ContinueOnError)
	flags.SetOutput(io.Discard)
	threadName := flags.String("thread", "", "")
	flags.BoolVar(&call.global, "global", false, "")
	if verb.grants {
		flags.StringArrayVar(&call.written.For, "for", nil, "")
		flags.StringArrayVar(&call.written.To, "to", nil, "")
		flags.BoolVar(&call.real, "real", false, "")
		flags.BoolVar(&call.written.AsFile, "as-file", false, "")
		flags.BoolVar(&call.written.Writes, "writes", false, "")
		flags.BoolVar(&call.written.NoAsk, "no-ask", false, "")
	}
	switch name {
	case "set":
		flags.StringVar(&call.command, "from-command", "", "")
	case "import":
		flags.BoolVar(&call.move, "move", false, "")
	}
	err := flags.Parse(args)
	// No message repeats an argument, which may be a value typed in the wrong place.
	switch {
	case len(args) == 0 || name == "help" || errors.Is(err, pflag.ErrHelp):
		_, err := fmt.Print(vaultUsage)
		return err
	case !known:
		err = errors.New("paddock vault takes set, import, grant, list, get, rm, pin or passphrase")
	case err != nil:
		err = fmt.Errorf("paddock vault %s was given a flag that it does not take, or a flag without its value", name)
	case name == "set" && (flags.NArg() > 2 || strings.Contains(flags.Arg(1), "=")):
		err = errors.New("give only the name, and quote each rule: the value comes from a prompt or standard input, since any process can read arguments")
	case flags.NArg()-1 < verb.least || flags.NArg()-1 > verb.most:
		err = fmt.Errorf("wrong number of arguments for paddock vault %s", name)
	case flags.Changed("from-command") && strings.TrimSpace(call.command) == "":
		err = errors.New("--from-command is empty")
	}
	if err != nil {
		return &policy.Refusal{Err: err, Hint: "see: paddock vault --help"}
	}
	call.args = flags.Args()[1:]
	// Global secrets can be managed from a folder that is no thread's, such as home.
	call.thread, call.dirs, err = threadFor(*threadName)
	if err != nil && (*threadName != "" || call.dirs.Data == "" || !call.global && name != "list" && name != "passphrase") {
		return err
	}
	call.store = vault.Open(call.dirs, call.thread)
	call.store.Passphrase = func() (string, error) { return vault.Prompt("Passphrase of the vault") }
	return verb.run()
}

// newSecret returns a secret with the grant of the command line.
func (c *vaultCall) newSecret(name string, real bool) (secret vault.Secret, err error) {
	secret = vault.Secret{Name: name, From: vault.FromVault, Global: c.global}
	c.written.Name = name
	if err = vault.CheckName(name); err != nil {
		return secret, err
	}
	if secret.Grant, err = vault.NewGrant(c.written, real); err != nil {
		return secret, err
	}
	dir, err := os.Getwd()
	if err == nil {
		secret.Pins, err = vault.FindPins(secret.For, dir, c.thread.Folders)
	}
	return secret, err
}

func (c *vaultCall) set() error {
	secret, err := c.newSecret(c.args[0], c.real)
	if err != nil {
		return err
	}
	entry := vault.Entry{Secret: secret, Value: c.command}
	if c.command != "" {
		entry.From = vault.FromCommand
		err = vault.CheckCommand(c.command, c.plan())
	} else {
		entry.Value, err = readValue(secret)
	}
	if err != nil {
		return err
	}
	return c.put(entry)
}

// plan says only which folders a run of the thread would write.
func (c *vaultCall) plan() *policy.Plan {
	plan := &policy.Plan{Dirs: c.dirs}
	for _, folder := range c.thread.Folders {
		plan.RW = append(plan.RW, policy.Item{Value: folder})
	}
	return plan
}

func readValue(secret vault.Secret) (value string, err error) {
	if !term.IsTerminal(int(os.Stdin.Fd())) {
		var data []byte
		data, err = io.ReadAll(io.LimitReader(os.Stdin, 2*vault.MaxValue))
		value = vault.TrimValue(string(data), secret.AsFile)
	} else if !secret.AsFile {
		value, err = vault.Prompt("Value of " + secret.Name)
	}
	if err == nil && value == "" {
		err = &policy.Refusal{
			Err:  fmt.Errorf("no value was given for %s", secret.Name),
			Hint: "give it on standard input, as in: paddock vault set " + secret.Name + " ... < FILE",
		}
	}
	if err == nil && len(value) < vault.MinSecret {
		fmt.Fprintf(os.Stderr, "paddock: a value of under %d bytes cannot be redacted from a command's output\n", vault.MinSecret)
	}
	return value, err
}

// put stores entries, and says who gets them.
func (c *vaultCall) put(entries ...vault.Entry) error {
	if err := c.store.Put(entries...); err != nil {
		return err
	}
	var order []string
	names := map[string][]string{}
	for _, entry := range entries {
		who := entry.Explain()
		if names[who] = append(names[who], entry.Name); len(names[who]) == 1 {
			order = append(order, who)
		}
	}
	for _, who := range order {
		fmt.Fprintf(os.Stderr, "paddock: stored %s: %s\n", strings.Join(names[who], ", "), who)
	}
	first := entries[0]
	for _, pin := range first.Pins {
		fmt.Fprintf(os.Stderr, "paddock: pinned %s as it is now\n", text.Quote(pin.Path))
	}
	for _, program := range first.Programs() {
		if strings.Contains(program, "/") {
			fmt.Fprintf(os.Stderr, "paddock: hint: in a run, call it as %s, or with: paddock use %s -- %s\n", text.Quote(filepath.Base(program)), first.Name, text.Escape(program))
		}
	}
	if len(first.For) == 0 && first.Real() {
		fmt.Fprintf(os.Stderr, "paddock: hint: name who does with: paddock vault grant %s --for 'COMMAND *'\n", first.Reference())
	}
	return nil
}

func (c *vaultCall) importFile() error {
	path, variables, err := readDotenv(c.args[0])
	if err != nil {
		return err
	}
	if stat, err := os.Lstat(c.args[0]); c.move && (err != nil || !stat.Mode().IsRegular()) {
		return &policy.Refusal{Err: fmt.Errorf("%q is not a regular file, so --move would not remove its values", c.args[0]), Hint: "name the file itself, or leave out --move"}
	}
	if len(c.written.To) > 0 && len(variables) > 1 {
		return &policy.Refusal{
			Err:  errors.New("--to would send every value of the file to that host"),
			Hint: "import without it, then run: paddock vault grant NAME --for RULE --to HOST",
		}
	}
	entries := make([]vault.Entry, len(variables))
	for i, variable := range variables {
		// With no --for, a well-known token's own hosts would grant it to the agent.
		real := c.real || len(c.written.To) == 0 && (len(c.written.For) == 0 || variable.Value == "")
		if entries[i].Secret, err = c.newSecret(variable.Name, real); err != nil {
			return err
		}
		entries[i].Origin, entries[i].Value = path, variable.Value
	}
	if err := c.put(entries...); err != nil || !c.move {
		return err
	}
	if err := os.Remove(c.args[0]); err != nil {
		return err
	}
	fmt.Fprintf(os.Stderr, "paddock: removed %s; \"paddock vault get NAME\" gives a value back\n", text.Quote(c.args[0]))
	return nil
}

// readDotenv returns the file's path, with no link in its folder, and its variables.
func readDotenv(name string) (string, []vault.Variable, error) {
	file, err := os.Open(name)
	if err != nil {
		return "", nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, vault.MaxDotenv+1))
	if err != nil {
		return "", nil, err
	}
	variables, err := vault.ParseDotenv(data)
	if err == nil && len(variables) == 0 {
		err = errors.New("it sets no variable")
	}
	if err != nil {
		return "", nil, fmt.Errorf("import %q: %w", name, err)
	}
	path, err := filepath.Abs(name)
	dir, linkErr := filepath.EvalSymlinks(filepath.Dir(path))
	return filepath.Join(dir, filepath.Base(path)), variables, cmp.Or(err, linkErr)
}

// secrets lists what the thread sees or, with --global, the global secrets alone.
func (c *vaultCall) secrets() ([]vault.Secret, error) {
	if c.global {
		return vault.Open(c.dirs, policy.Thread{}).List()
	}
	return c.store.List()
}

// find returns the named secrets. To change a global one takes --global.
func (c *vaultCall) find(change bool) ([]vault.Secret, error) {
	secrets, err := c.secrets()
	found := make([]vault.Secret, len(c.args))
	for i := 0; i < len(found) && err == nil; i++ {
		if found[i], err = vault.Find(secrets, c.args[i]); err == nil && change && found[i].Global != c.global {
			err = &policy.Refusal{Err: fmt.Errorf("%s is a global secret, which every thread shares", c.args[i]), Hint: "add --global"}
		}
	}
	return found, err
}

func (c *vaultCall) grant() error {
	secrets, err := c.find(true)
	if err != nil {
		return err
	}
	entries := make([]vault.Entry, len(secrets))
	for i, old := range secrets {
		// With no flags at all, the grant is withdrawn.
		if entries[i].Secret, err = c.newSecret(old.Name, c.real || len(c.written.For)+len(c.written.To) == 0); err != nil {
			return err
		}
		entries[i].From = old.From
		if entries[i].Value, err = c.store.Stored(old); err != nil {
			return err
		}
	}
	return c.put(entries...)
}

func (c *vaultCall) get() error {
	secrets, err := c.find(false)
	if err != nil {
		return err
	}
	c.store.Stderr = os.Stderr
	value, err := c.store.Value(context.Background(), secrets[0], c.plan())
	if err != nil {
		return err
	}
	if !secrets[0].AsFile {
		value += "\n"
	}
	_, err = fmt.Print(value)
	return err
}

func (c *vaultCall) list() error {
	secrets, err := c.secrets()
	if err == nil && len(secrets) == 0 {
		fmt.Fprintln(os.Stderr, "paddock: no secrets; store one with: paddock vault set NAME --for 'COMMAND *'")
	}
	return cmp.Or(err, vault.WriteTable(os.Stdout, secrets))
}

func (c *vaultCall) remove() error {
	if _, err := c.find(true); err != nil {
		return err
	}
	return c.store.Remove(c.global, c.args...)
}

func (c *vaultCall) pin() error {
	changed, err := c.store.Repin(c.thread.Folders)
	for _, path := range changed {
		fmt.Fprintf(os.Stderr, "paddock: pinned %s as it is now\n", text.Quote(path))
	}
	if err == nil && len(changed) == 0 {
		fmt.Fprintln(os.Stderr, "paddock: no granted script has changed")
	}
	return err
}

func (c *vaultCall) passphrase() error {
	err := c.store.SetPassphrase(func() (string, error) {
		if !term.IsTerminal(int(os.Stdin.Fd())) {
			data, err := io.ReadAll(io.LimitReader(os.Stdin, vault.MaxValue))
			if err == nil && len(data) == 0 {
				err = errors.New("standard input is empty: give the new passphrase, or an empty line for none")
			}
			return vault.TrimValue(string(data), false), err
		}
		first, err := vault.Prompt("New passphrase, or nothing for none")
		if err != nil || first == "" {
			return "", err
		}
		if again, err := vault.Prompt("Once more"); err != nil || again != first {
			return "", cmp.Or(err, errors.New("the passphrases differ"))
		}
		return first, nil
	})
	if err == nil && c.store.Locked() {
		fmt.Fprintln(os.Stderr, "paddock: the vault has a passphrase; without it the values are lost")
	} else if err == nil {
		fmt.Fprintln(os.Stderr, "paddock: the vault has no passphrase")
	}
	return err
}
