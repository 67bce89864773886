package reconcile

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"pcsm/lease"
	"pcsm/replicate"
	"pcsm/replicate/activity"
	"pcsm/replicate/catalog"
	"pcsm/replicate/pace"
	"pcsm/replicate/schema"
	"pcsm/replicate/state"
	"pcsm/replicate/sweep"
)

var (
	errRefused   = refuse("no", "")
	errPermanent = errors.New("the target will never take this")
	errCache     = mongo.CommandError{Code: 388}

	scheduled = limits{ttl: 10 * time.Second, leaseTime: 9 * time.Second}
	timed     = limits{RunFor: time.Minute, ttl: 10 * time.Second, leaseTime: 9 * time.Second}
	toGoal    = limits{Goal: CaughtUp, ttl: 10 * time.Second, leaseTime: 9 * time.Second}
	resident  = limits{Resident: true, ttl: 10 * time.Second, leaseTime: 9 * time.Second}
)

// decisions has an observation and its action under each name. An action's error is one that the real one must wrap.
type decisions map[string]struct {
	seen observation
	want action
}

func (all decisions) testAfter(t *testing.T, last step) {
	for name, d := range all {
		t.Run(name, func(t *testing.T) {
			if d.seen.last.step = last; d.seen.limits == (limits{}) {
				d.seen.limits = scheduled
			}
			got := decide(d.seen)
			if _, fromServer := d.want.err.(mongo.CommandError); fromServer { //nolint:errorlint // It cannot be compared by errors.Is.
				assert.Equal(t, d.want.err, got.err)
			} else {
				assert.ErrorIs(t, got.err, d.want.err)
			}
			got.err, d.want.err = nil, nil
			assert.Equal(t, d.want, got)
		})
	}
}

func TestWhatFollowsACheck(t *testing.T) {
	retry := action{step: check, err: errAway, retry: true}
	decisions{
		"work":                       {observation{demand: workNow}, action{step: acquire}},
		"nothing to do":              {observation{limits: timed, demand: nothing}, action{step: exit}},
		"paused":                     {observation{limits: timed, demand: nothingYet}, action{step: standBy}},
		"paused, resident":           {observation{limits: resident, demand: nothingYet}, action{step: acquire}},
		"no time left":               {observation{demand: workNow, stopped: true}, action{step: exit}},
		"a refusal":                  {observation{limits: resident, err: errRefused}, action{step: exit, err: errRefused}},
		"an outage":                  {observation{err: errAway, sinceHealthy: 8 * time.Second}, retry},
		"an outage of a whole lease": {observation{err: errAway, sinceHealthy: 9 * time.Second}, action{step: exit, err: errAway}},
		"never reached":              {observation{limits: toGoal, err: errAway, sinceHealthy: firstContact}, action{step: exit, err: errAway}},
		"lost for a while":           {observation{limits: toGoal, joined: true, err: errAway, sinceHealthy: time.Minute}, retry},
		"lost for good":              {observation{limits: resident, joined: true, err: errAway, sinceHealthy: longestStall}, action{step: exit, err: errAway}},
		"clients that stay broken": {
			observation{limits: timed, err: errAway, sinceHealthy: 11 * time.Second, sinceNewClients: 11 * time.Second},
			action{step: check, err: errAway, retry: true, newClients: true},
		},
		"cut short":                {observation{limits: timed, stopped: true, err: context.Canceled}, action{step: exit}},
		"cut short after an error": {observation{last: retry, stopped: true, err: context.Canceled}, action{step: exit, err: errAway}},
		"cut short in a silence":   {observation{stopped: true, err: context.Canceled, sinceHealthy: shortestSilence}, action{step: exit, err: context.Canceled}},
	}.testAfter(t, check)
}

func TestWhatFollowsAnAttemptToAcquire(t *testing.T) {
	decisions{
		"acquired":            {observation{}, action{step: work}},
		"acquired at the end": {observation{stopped: true}, action{step: work}},
		"held":                {observation{err: lease.ErrHeld}, action{step: exit}},
		"held, with time":     {observation{limits: timed, err: lease.ErrHeld}, action{step: standBy}},
		"held after an error": {observation{last: action{err: errAway}, limits: timed, stopped: true, err: lease.ErrHeld}, action{step: exit}},
		"no answer":           {observation{err: errAway}, action{step: check, err: errAway, retry: true}},
	}.testAfter(t, acquire)
	decisions{
		"time left": {observation{limits: timed}, action{step: check}},
		"none left": {observation{limits: timed, stopped: true}, action{step: exit}},
	}.testAfter(t, standBy)
}

func TestWhatFollowsAPass(t *testing.T) {
	putOff := fmt.Errorf("%w: %w", replicate.ErrReadRefused, sweep.ErrVerify)
	stuck := activity.Reading{Lasted: longestStall + time.Second}
	building := activity.Reading{Lasted: time.Hour, Wait: activity.Wait{OnServer: true}}
	decisions{
		"a new desired state":   {observation{demand: workNow}, action{step: work}},
		"the goal":              {observation{demand: nothing}, action{step: release, final: true}},
		"a pause":               {observation{demand: nothingYet}, action{step: release}},
		"a large transaction":   {observation{err: replicate.ErrLate}, action{step: release, final: true}},
		"a refusal":             {observation{err: errRefused}, action{step: release, final: true, err: errRefused}},
		"a later release":       {observation{err: state.ErrLaterRelease}, action{step: release, final: true, err: state.ErrLaterRelease}},
		"deposed":               {observation{err: lease.ErrDeposed, deposed: true}, action{step: release}},
		"a transient error":     {observation{err: errAway}, action{step: work, err: errAway, retry: true}},
		"no commit for a TTL":   {observation{err: errAway, sinceCommit: 11 * time.Second}, action{step: release, yield: true, err: errAway}},
		"no member is known":    {observation{err: errAway, noMembers: true}, action{step: release, yield: true, err: errAway}},
		"too large for a cache": {observation{err: errCache, sinceCommit: time.Minute}, action{step: work, err: errCache, retry: true}},
		"always too large":      {observation{err: errCache, activity: stuck}, action{step: release, final: true, err: errCache}},
		"a second odd error":    {observation{err: errPermanent, failures: failures{permanent: 2}}, action{step: work, err: errPermanent, retry: true}},
		"a third":               {observation{err: errPermanent, failures: failures{permanent: 3}}, action{step: recordFailure, err: errPermanent}},
		"drift":                 {observation{err: catalog.ErrDrift}, action{step: recordFailure, err: catalog.ErrDrift}},
		"an aborted build":      {observation{err: schema.ErrBuildAborted}, action{step: recordFailure, err: schema.ErrBuildAborted}},
		"a verify put off":      {observation{err: putOff}, action{step: recordFailure, err: putOff}},
		"a clone put off":       {observation{err: replicate.ErrReadRefused}, action{step: release, final: true, err: replicate.ErrReadRefused}},
		"getting nowhere":       {observation{limits: toGoal, demand: workNow, activity: stuck}, action{step: release, final: true, err: errNoProgress}},
		"a time of its own":     {observation{limits: timed, err: errAway, activity: stuck}, action{step: work, err: errAway, retry: true}},
		"a long index build":    {observation{limits: toGoal, demand: workNow, activity: building}, action{step: work}},
	}.testAfter(t, work)
}

func TestHowATermIsJudgedAtItsEnd(t *testing.T) {
	idle := func(lasted time.Duration, worked bool) activity.Reading {
		return activity.Reading{Lasted: lasted, Worked: worked}
	}
	fine, noProgress := action{step: release}, action{step: release, err: errNoProgress}
	all := decisions{
		"it moved":                    {observation{activity: idle(time.Second, true)}, fine},
		"it had work and did none":    {observation{activity: idle(9*time.Second, false)}, noProgress},
		"its only step was too large": {observation{err: context.Canceled, activity: idle(11*time.Second, false)}, noProgress},
		"its last step was in flight": {observation{err: context.Canceled, activity: idle(5*time.Second, true)}, fine},
		"it moved long ago":           {observation{limits: timed, activity: idle(50*time.Second, true)}, noProgress},
		"it had the lease a moment":   {observation{limits: timed, activity: idle(time.Second, false)}, fine},
		"it was short, and did none":  {observation{limits: limits{ttl: 2 * time.Second, leaseTime: 1700 * time.Millisecond}, activity: idle(time.Second, false)}, noProgress},
		"it met an error":             {observation{err: errAway}, action{step: release, err: errAway}},
		"it hung":                     {observation{err: fmt.Errorf("%w: %w", errSilent, context.Canceled)}, action{step: release, err: errSilent}},
		"it ended among errors":       {observation{failures: failures{last: errAway, inARow: 2}}, action{step: release, err: errAway}},
		"it reached its goal":         {observation{reached: true, activity: idle(time.Minute, false)}, action{step: release, final: true}},
		"a server is at its goal":     {observation{limits: toGoal, activity: activity.Reading{Lasted: time.Minute, Wait: activity.Wait{OnServer: true}}}, fine},
		"a signal after one error":    {observation{err: errAway, signalled: true, failures: failures{inARow: 1}}, fine},
		"a signal after two":          {observation{err: errAway, signalled: true, failures: failures{inARow: 2}}, action{step: release, err: errAway}},
		"a signal in its first step":  {observation{err: context.Canceled, signalled: true, sinceStop: pace.DrainTime, activity: idle(3*time.Second, false)}, fine},
		"a signal, stuck far away": {
			observation{limits: limits{RunFor: time.Hour, roundTrip: time.Second}, err: context.Canceled, signalled: true, activity: idle(pace.DrainTime, false)}, noProgress,
		},
		"a signal while it is stuck": {observation{err: context.Canceled, signalled: true, sinceStop: pace.DrainTime, activity: idle(5*time.Second, false)}, noProgress},
	}
	for name, d := range all {
		d.seen.termEnded, d.seen.demand = true, workNow
		all[name] = d
	}
	all.testAfter(t, work)
}

func TestWhatFollowsARecordedFailure(t *testing.T) {
	decisions{
		"the failed state":           {observation{err: errRefused}, action{step: release, final: true, err: errRefused}},
		"the failed state, resident": {observation{limits: resident, err: errRefused}, action{step: work}},
		"a verify given up":          {observation{}, action{step: work}},
		"not recorded":               {observation{last: action{err: errPermanent}, err: errAway}, action{step: release, err: errPermanent}},
	}.testAfter(t, recordFailure)
}

func TestWhatFollowsARelease(t *testing.T) {
	decisions{
		"one lease":             {observation{last: action{err: errNoProgress}}, action{step: exit, err: errNoProgress}},
		"a step down":           {observation{limits: timed}, action{step: check}},
		"a final one":           {observation{limits: timed, last: action{final: true}}, action{step: exit}},
		"given up":              {observation{limits: timed, last: action{err: errAway}}, action{step: check, err: errAway, retry: true}},
		"deposed in trouble":    {observation{last: action{err: errAway}, deposed: true}, action{step: exit}},
		"deposed, and refusing": {observation{last: action{err: errRefused, final: true}, deposed: true}, action{step: exit, err: errRefused}},
	}.testAfter(t, release)
}

func TestWhatAPermanentErrorDoes(t *testing.T) {
	progress := func(repair state.Request) state.Progress {
		return state.Progress{Plan: state.Plan{Repair: repair}, Checkpoint: &state.Checkpoint{}}
	}
	assert.Equal(t, failReplication, consequenceOf(errPermanent, Running, progress(state.Request{})))
	assert.Equal(t, giveUpVerify, consequenceOf(sweep.ErrVerify, Running, progress(state.Request{})))
	assert.Equal(t, giveUpVerify, consequenceOf(errPermanent, Finalized, progress(state.Request{})))
	assert.Equal(t, restartRepair, consequenceOf(errPermanent, Running, progress(state.Request{ID: "r"})))
	assert.Equal(t, failReplication, consequenceOf(errPermanent, Running, progress(state.Request{ID: "r", Restart: true})))
}

func TestFailuresCountUntilWorkGoesOn(t *testing.T) {
	twice := failures{}.after(errPermanent, false, false).after(errPermanent, false, false)

	assert.Equal(t, failures{errPermanent, 2, 2}, twice)
	assert.Equal(t, failures{errAway, 3, 2}, twice.after(errAway, false, false))
	assert.Equal(t, failures{errAway, 1, 0}, twice.after(errAway, true, false))
	assert.Equal(t, failures{errPermanent, 1, 3}, twice.after(errPermanent, true, false), "the same error counts although work went on")
	assert.Equal(t, twice, twice.after(nil, false, true), "a pass that was cut short shows nothing")
	assert.Zero(t, twice.after(nil, true, true))
	assert.Zero(t, twice.after(nil, false, false))
}

func TestAWaitThatCannotBeMadeSmallerNamesTheTimeThatItNeeds(t *testing.T) {
	reading := activity.Reading{Wait: activity.Wait{What: "it", NeedsTime: true}, Lasted: 9 * time.Second}

	assert.Contains(t, describeWait(reading), "--run-for 30s")
}
