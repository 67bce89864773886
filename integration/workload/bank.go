package workload

import (
	"context"
	"fmt"
	"math/rand/v2"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
)

// The bank's accounts lie in two collections, and each transfer touches both.
const (
	Checking = "checking"
	Savings  = "savings"

	accountsPerCollection = 50
	openingBalance        = 1000
)

type account struct {
	ID      int `bson:"_id"`
	Balance int `bson:"balance"`
}

func openAccounts(ctx context.Context, database *mongo.Database) error {
	accounts := make([]account, accountsPerCollection)
	for id := range accounts {
		accounts[id] = account{ID: id, Balance: openingBalance}
	}
	for _, name := range []string{Checking, Savings} {
		if _, err := database.Collection(name).InsertMany(ctx, accounts); err != nil {
			return fmt.Errorf("open the %s accounts: %w", name, err)
		}
	}
	return nil
}

func transfer(ctx context.Context, database *mongo.Database, random *rand.Rand) error {
	from, to, amount := random.IntN(accountsPerCollection), random.IntN(accountsPerCollection), 1+random.IntN(100)
	session, err := database.Client().StartSession()
	if err != nil {
		return err
	}
	defer session.EndSession(ctx)
	_, err = session.WithTransaction(ctx, func(ctx context.Context) (any, error) {
		if _, err := database.Collection(Checking).UpdateByID(ctx, from, bson.M{"$inc": bson.M{"balance": -amount}}); err != nil {
			return nil, err
		}
		return database.Collection(Savings).UpdateByID(ctx, to, bson.M{"$inc": bson.M{"balance": amount}})
	})
	return err
}

// CheckBalance fails if a cluster that nothing is writing to holds part of a transfer.
func (w Workload) CheckBalance(ctx context.Context, client *mongo.Client) error {
	total := 0
	for _, name := range []string{Checking, Savings} {
		cursor, err := w.database(client).Collection(name).Find(ctx, bson.M{})
		if err != nil {
			return err
		}
		var accounts []account
		if err := cursor.All(ctx, &accounts); err != nil {
			return err
		}
		for _, a := range accounts {
			total += a.Balance
		}
	}
	if want := 2 * accountsPerCollection * openingBalance; total != want {
		return fmt.Errorf("the bank holds %d, not %d: a transaction is half applied", total, want)
	}
	return nil
}
