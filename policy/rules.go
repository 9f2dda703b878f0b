package policy

import (
	"errors"

	"paddock/policy/rule"
)

// addRules lists the rules from the lowest layer up, which is the order in which
// an allow lifts what came before it.
func (r *resolver) addRules() error {
	r.Rules = rule.Defaults(r.Dirs.Home, r.Thread.Folders)
	for _, l := range r.layers {
		for _, table := range l.Rule {
			if len(table.Deny+table.Ask+table.Allow) != max(len(table.Deny), len(table.Ask), len(table.Allow), 1) {
				return l.blame("rule", errors.New("each table wants exactly one of deny, ask and allow"))
			}
		}
		for _, action := range []rule.Action{rule.Deny, rule.Ask, rule.Allow} {
			for _, next := range l.rules(action) {
				if _, err := rule.Parse(next.Text); err != nil {
					return l.blame(string(action), err)
				}
				next.Action, next.Source = action, l.source(string(action))
				r.Rules = append(r.Rules, next)
			}
		}
	}
	return nil
}

// rules returns the layer's rules of one action: its list, then its tables.
func (l layer) rules(action rule.Action) (set rule.Set) {
	texts, pick := l.Deny, func(t RuleTable) string { return t.Deny }
	switch action {
	case rule.Ask:
		texts, pick = l.Ask, func(t RuleTable) string { return t.Ask }
	case rule.Allow:
		texts, pick = l.Allow, func(t RuleTable) string { return t.Allow }
	}
	for _, text := range texts {
		set = append(set, rule.Rule{Text: text})
	}
	for _, table := range l.Rule {
		if text := pick(table); text != "" {
			set = append(set, rule.Rule{Text: text, Reason: table.Reason, ExceptUnder: table.ExceptUnder})
		}
	}
	return set
}
