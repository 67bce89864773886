package state

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"pcsm/lease"
	"pcsm/replicate/catalog"
	"pcsm/replicate/change"
)

// Where a target has replications of several names, each claims a name before it makes or adopts a collection.
// One without a name needs no claims while it is alone, so its catalog counts as its claims too.
// A claim outlasts its replication: it no longer keeps others from the name, but still says whose the collection was.

type claim struct {
	Name       change.Namespace `bson:"_id"`
	Owner      Address          `bson:"owner"`
	Generation string           `bson:"generation"`
}

// Claimed is what a target's replications have claimed, as one of them sees it.
type Claimed struct {
	stored map[change.Namespace]claim
	// others has the claims of the replications of other names, and plans those of them that are under way.
	others map[change.Namespace]claim
	plans  map[Address]Plan
	// unreadable are those of a later release, all of whose claims hold.
	unreadable map[Address]bool
}

// ReadClaimed takes one question for a replication that is alone.
func (s Store) ReadClaimed(ctx context.Context) (Claimed, error) {
	c := Claimed{stored: map[change.Namespace]claim{}, others: map[change.Namespace]claim{}, plans: map[Address]Plan{}, unreadable: map[Address]bool{}}
	neighbours, err := s.Neighbours(ctx)
	if err != nil || len(neighbours) == 0 {
		return c, err
	}
	// The claims go first: whoever made one had stored its plan by then.
	all, err := s.common().findAll[claim](ctx, claimsStore, bson.M{})
	for _, one := range all {
		if c.stored[one.Name] = one; one.Owner.Name != s.Name {
			c.others[one.Name] = one
		}
	}
	for _, neighbour := range neighbours {
		if err == nil {
			err = c.add(ctx, neighbour)
		}
	}
	return c, err
}

func (c Claimed) add(ctx context.Context, neighbour Store) error {
	d, err := neighbour.Read(ctx)
	if Unreadable(err) {
		c.unreadable[neighbour.Address] = true
		return nil
	} else if err != nil || !d.UnderWay() {
		return err
	}
	if c.plans[neighbour.Address] = d.Plan; neighbour.Name != "" {
		return nil
	}
	implied, err := neighbour.claimsInCatalog(ctx, d.Plan.Generation)
	for _, one := range implied {
		if _, claimed := c.stored[one.Name]; !claimed {
			c.others[one.Name] = one
		}
	}
	return err
}

func (s Store) claimsInCatalog(ctx context.Context, generation string) (claims []claim, err error) {
	collections, _, err := s.readCatalog(ctx, bson.M{})
	for _, collection := range collections {
		if collection.Phase != catalog.Skipped {
			claims = append(claims, claim{Name: collection.TargetName().Visible(), Owner: s.Address, Generation: generation})
		}
	}
	return claims, err
}

// ClaimCatalog stores the claims of a replication that has been alone, so that they outlast it.
func (s Store) ClaimCatalog(ctx context.Context, generation string) error {
	claims, err := s.claimsInCatalog(ctx, generation)
	if err != nil || len(claims) == 0 {
		return err
	}
	if _, err := s.common().collection(claimsStore).InsertMany(ctx, claims, options.InsertMany().SetOrdered(false)); err != nil && !mongo.IsDuplicateKeyError(err) {
		return fmt.Errorf("write the target's %s: %w", claimsStore, err)
	}
	return nil
}

// ByOthers has the names that other replications have, or have had.
func (c Claimed) ByOthers() map[change.Namespace]bool {
	names := make(map[change.Namespace]bool, len(c.others))
	for name := range c.others {
		names[name] = true
	}
	return names
}

// Check returns [catalog.ErrClaimed] if a replication that is under way has the name.
func (c Claimed) Check(name change.Namespace) error {
	other, claimed := c.others[name]
	plan, underWay := c.plans[other.Owner]
	if claimed && (c.unreadable[other.Owner] || underWay && plan.Generation == other.Generation && plan.Selection.HasCopy(name)) {
		return fmt.Errorf("the target's %s %w: %s", name, catalog.ErrClaimed, other.Owner.Title())
	}
	return nil
}

// ClaimedByOthers is ReadClaimed and ByOthers.
func (s Store) ClaimedByOthers(ctx context.Context) (map[change.Namespace]bool, error) {
	claimed, err := s.ReadClaimed(ctx)
	return claimed.ByOthers(), err
}

// Claims are a holder's own. They are safe for concurrent use.
type Claims struct {
	writer *Writer
	plan   Plan

	mutex sync.Mutex
	// held is nil until it has been read, and alone says that there is nobody to claim against.
	held  map[change.Namespace]bool
	alone bool
}

// Claims last as long as the plan. A new neighbour changes the desired state, which ends them.
func (w *Writer) Claims(plan Plan) *Claims { return &Claims{writer: w, plan: plan} }

// Load spares the first claim its questions.
func (c *Claims) Load(ctx context.Context) error {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	return c.load(ctx)
}

func (c *Claims) load(ctx context.Context) error {
	if c.held != nil {
		return nil
	}
	neighbours, err := c.writer.Neighbours(ctx)
	var own []claim
	if c.alone = len(neighbours) == 0; err == nil && !c.alone {
		own, err = c.writer.common().findAll[claim](ctx, claimsStore, lease.Indexed(bson.M{"owner": c.writer.Address, "generation": c.plan.Generation}))
	}
	if err != nil {
		return err
	}
	c.held = map[change.Namespace]bool{}
	for _, one := range own {
		c.held[one.Name] = true
	}
	return nil
}

// Others is ClaimedByOthers, with no question for a replication that is alone.
func (c *Claims) Others(ctx context.Context) (map[change.Namespace]bool, error) {
	if err := c.Load(ctx); err != nil || c.alone {
		return nil, err
	}
	return c.writer.ClaimedByOthers(ctx)
}

// Take claims names of the target. It goes in their order, so of two replications that want the same names one gets all.
func (c *Claims) Take(ctx context.Context, names ...change.Namespace) error {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	ctx = mongo.NewSessionContext(ctx, nil)
	if err := c.load(ctx); err != nil || c.alone {
		return err
	}
	names = slices.DeleteFunc(slices.SortedFunc(slices.Values(names), change.Namespace.Compare), func(name change.Namespace) bool { return c.held[name] })
	for len(names) > 0 {
		claimed, err := c.writer.ReadClaimed(ctx)
		if err != nil {
			return err
		}
		writes := make([]mongo.WriteModel, len(names))
		for n, name := range names {
			if err := claimed.Check(name); err != nil {
				return ClaimFault{Name: name, error: err}
			}
			// If another has come first, the upsert meets its _id.
			writes[n] = mongo.NewReplaceOneModel().SetUpsert(true).SetFilter(bson.M{"_id": name, "generation": claimed.stored[name].Generation}).
				SetReplacement(claim{Name: name, Owner: c.writer.Address, Generation: c.plan.Generation})
		}
		if _, err = c.writer.common().collection(claimsStore).BulkWrite(ctx, writes); err == nil {
			break
		} else if !mongo.IsDuplicateKeyError(err) {
			return fmt.Errorf("write the target's %s: %w", claimsStore, err)
		}
	}
	for _, name := range names {
		c.held[name] = true
	}
	return nil
}

// ClaimFault is a claim that has failed on one name.
type ClaimFault struct {
	Name change.Namespace
	error
}

func (f ClaimFault) Unwrap() error { return f.error }

// Release gives up the names that the source has dropped. What has only left the selection stays marked as this replication's.
func (c *Claims) Release(ctx context.Context) error {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if len(c.held) == 0 {
		return nil
	}
	unused := maps.Clone(c.held)
	for _, collection := range c.writer.Catalog.All() {
		delete(unused, collection.TargetName().Visible())
	}
	maps.DeleteFunc(unused, func(name change.Namespace, _ bool) bool { return !c.plan.Selection.HasCopy(name) })
	for names := range slices.Chunk(slices.Collect(maps.Keys(unused)), PerCommit) {
		err := c.writer.Commit(ctx, lease.Control, Commit{Documents: func(ctx context.Context) error {
			_, err := c.writer.common().collection(claimsStore).DeleteMany(ctx, bson.M{"_id": bson.M{"$in": names}, "owner": c.writer.Address})
			return err
		}})
		if err != nil {
			return err
		}
		for _, name := range names {
			delete(c.held, name)
		}
	}
	return nil
}
